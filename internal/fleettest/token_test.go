package fleettest

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func (in *instance) token() string { return in.Group().Token() }

func (in *instance) waitFor(token string) error { return in.Group().WaitFor(ctx, token) }

func TestWriteIsReadOnAnotherInstanceAfterWaitFor(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t, l2.Config{}, versioned)
	b.link.Delay(5 * time.Millisecond)
	for i := range 60 {
		b.wantCurrent(1)
		switch i % 4 {
		case 0:
			must(t, a.overwrite(1))
		case 1:
			must(t, a.Set(ctx, 1, a.db.commit(1, true)))
		case 2:
			_, err := a.Update(ctx, 1, func(context.Context) (row, error) { return a.db.commit(1, true), nil })
			must(t, err)
		case 3:
			a.db.commit(1, true)
			must(t, a.Clear(ctx))
		}
		must(t, b.waitFor(a.token()))
		b.wantCurrent(1)
	}
}

func TestTokenCoversWhatItsInstanceHasHeard(t *testing.T) {
	t.Parallel()
	server, a, slow := pair(t, l2.Config{})
	relay := join(t, a.db, l2.Config{URL: server.URL()})
	hearAll(a, slow, relay)
	slow.link.Delay(100 * time.Millisecond)
	must(t, a.overwrite(1))
	must(t, relay.waitFor(a.token()))
	must(t, slow.waitFor(relay.token()))
	slow.wantCurrent(1)
}

func TestWaitForNeedsNoRedisOnceTheWritesAreHeard(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	must(t, a.overwrite(1))
	token := a.token()
	if len(token) > 80 || url.QueryEscape(token) != token || (&http.Cookie{Name: "t", Value: token}).String() != "t="+token {
		t.Errorf("%q is not short and safe", token)
	}
	must(t, b.waitFor(token))
	late := join(t, a.db, l2.Config{URL: server.URL()})
	server.Kill()
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for _, in := range []*instance{a, b, late} {
		must(t, in.Group().WaitFor(ended, token))
	}
}

func TestBadTokensAreTurnedDown(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	must(t, a.overwrite(1))
	good := a.token()
	bad := []string{
		"", "t1.", "t1....", good + "A", good + ".", "t2" + good[2:], strings.Repeat(good, 1<<14),
		join(t, a.db, l2.Config{URL: server.URL(), Prefix: "other"}).token(),
		join(t, a.db, l2.Config{URL: redistest.Start(t).URL()}).token(),
		start(t, a.db, l2.Config{}).token(),
	}
	for i := range good {
		bad = append(bad, good[:i]+string(good[i]^1)+good[i+1:])
		if i != len("t1.")+12 { // which is the token of an instance that has not reached Redis
			bad = append(bad, good[:i])
		}
	}
	for _, token := range bad {
		wantError(t, b.waitFor(token), tiered.ErrInvalidToken)
	}
}

func TestGroupWithoutRedisWaitsOnlyForItself(t *testing.T) {
	t.Parallel()
	a, b := start(t, newDatabase(), l2.Config{}), start(t, newDatabase(), l2.Config{})
	must(t, a.waitFor(a.token()))
	wantError(t, a.waitFor(b.token()), tiered.ErrInvalidToken)
	must(t, a.Group().Close())
	wantError(t, a.waitFor(a.token()), tiered.ErrClosed)
}

func TestWaitForSaysWhenItCannotTell(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		says string
		harm func(server *redistest.Server, a, b *instance) (token string)
	}{
		"cut off": {"not following", func(_ *redistest.Server, a, b *instance) string {
			b.disconnect()
			must(a.t, a.overwrite(1))
			return a.token()
		}},
		"a gap": {"missed", func(_ *redistest.Server, a, b *instance) string {
			b.disconnect()
			must(a.t, a.overwrite(1))
			token := a.token()
			must(a.t, a.overwrite(span(100, 130)...))
			must(a.t, a.overwrite(2))
			b.link.Accept()
			settle(b)
			return token
		}},
		"a lost write": {"has lost", func(server *redistest.Server, a, b *instance) string {
			hearAll(a, b)
			rdb := server.Backup()
			b.disconnect()
			must(a.t, a.overwrite(1))
			a.disconnect()
			server.Restore(rdb)
			b.link.Accept()
			settle(b)
			must(b.t, b.overwrite(2))
			return a.token()
		}},
		"a writer that never reached Redis": {"had not reached", func(server *redistest.Server, a, _ *instance) string {
			link := proxyTo(a.t, server)
			link.Refuse()
			return start(a.t, a.db, l2.Config{URL: "redis://" + link.Addr()}).token()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{LogLength: 20})
			err := b.waitFor(c.harm(server, a, b))
			if wantError(t, err, tiered.ErrUnavailable); !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %q, want %q", err, c.says)
			}
		})
	}
}

// deafen is a go-redis hook that keeps the log's entries from an instance whose Redis is otherwise well.
type deafen struct{ callCounter }

func (*deafen) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "xread" {
			cmd.Args()[len(cmd.Args())-1] = "9999999999999-0"
		}
		return next(ctx, cmd)
	}
}

func (h *deafen) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			_ = h.ProcessHook(func(context.Context, redis.Cmder) error { return nil })(ctx, cmd)
		}
		return next(ctx, cmds)
	}
}

func TestWaitForNeverHangs(t *testing.T) {
	t.Parallel()
	server, a, _ := pair(t, l2.Config{})
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	client.AddHook(new(deafen))
	b := join(t, a.db, l2.Config{Client: client})
	must(t, a.overwrite(1))
	brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	wantError(t, b.Group().WaitFor(brief, a.token()), context.DeadlineExceeded)
	wantError(t, b.waitFor(a.token()), tiered.ErrUnavailable)
}

func TestWaitForWaitsForAReplay(t *testing.T) {
	t.Parallel()
	server, _, a, b := interrupted(t)
	late := start(t, a.db, l2.Config{URL: server.URL()})
	late.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
	wantError(t, b.waitFor(late.token()), tiered.ErrUnavailable)
	a.link.Accept()
	a.awaitNoticed(0)
	settle(b)
	must(t, b.waitFor(a.token()))
	b.wantCurrent(1)
}
