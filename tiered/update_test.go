package tiered_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestUpdatesOfOneKeyTakeTurns(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "0")
	fleet := []*cache{instance(t, addr, db.config()), instance(t, addr, db.config())}
	increment := func(ctx context.Context) (string, error) {
		text, err := db.load(ctx, "k")
		n, _ := strconv.Atoi(text)
		time.Sleep(time.Millisecond)
		db.put("k", strconv.Itoa(n+1))
		return strconv.Itoa(n + 1), err
	}
	var writers sync.WaitGroup
	for i := range 40 {
		writers.Go(func() {
			if _, err := fleet[i%2].Update(t.Context(), "k", increment); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expect(t, instance(t, addr, db.config()), "k", "40", tiered.TierL2)
}

func TestLockIsRenewedWhileTheFunctionRuns(t *testing.T) {
	t.Parallel()
	redis, db := l2.Config{Prefix: "tiercache", URL: redistest.Start(t).URL(), Timeout: 500 * time.Millisecond}, newDatabase()
	a, b := instanceWith(t, redis, db.config()), instanceWith(t, redis, db.config())
	_, err := a.Update(t.Context(), "k", func(context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second) // the lock's life is 3 s
		defer cancel()
		_, err := b.Update(ctx, "k", func(context.Context) (string, error) { return "second", nil })
		wantErr(t, err, context.DeadlineExceeded)
		return "first", nil
	})
	must(t, err)
}

func TestLosingTheLockCancelsTheFunction(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *redistest.Server){
		"evicted": func(t *testing.T, s *redistest.Server) {
			must(t, s.Client().Del(t.Context(), "tiercache:#lock:rows:k").Err())
		},
		"frozen": func(_ *testing.T, s *redistest.Server) { s.Freeze() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase("k", "committed")
			c := instanceWith(t, l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: 500 * time.Millisecond}, db.config())
			must(t, c.Set(t.Context(), "k", "old"))
			_, err := c.Update(t.Context(), "k", func(ctx context.Context) (string, error) {
				lose(t, server)
				<-ctx.Done()
				return "unsure", nil
			})
			wantErr(t, err, tiered.ErrLockLost)
			expect(t, c, "k", "committed", tiered.TierSource)
		})
	}
}

func TestFailedUpdateInvalidatesAndUnlocks(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "committed")
	c := instance(t, server.Addr(), db.config())
	for _, fail := range []func() error{func() error { return errDatabase }, func() error { panic(errDatabase) }} {
		must(t, c.Set(t.Context(), "k", "old"))
		func() {
			defer func() { _ = recover() }()
			_, err := c.Update(t.Context(), "k", func(context.Context) (string, error) { return "", fail() })
			wantErr(t, err, errDatabase)
		}()
		expect(t, c, "k", "committed", tiered.TierSource)
		equal(t, "locks left", server.Client().Exists(t.Context(), "tiercache:#lock:rows:k").Val(), 0)
	}

	server.Kill()
	_, err := c.Update(t.Context(), "k", func(context.Context) (string, error) { panic("it ran without Redis") })
	wantErr(t, err, tiered.ErrUnavailable)
}

func TestLockLostAfterItsLastRenewalIsNoticed(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v0")
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	_, err := a.Update(t.Context(), "k", func(context.Context) (string, error) {
		db.put("k", "v1")
		must(t, server.Client().Del(t.Context(), "tiercache:#lock:rows:k").Err())
		hear(t, a.Group(), func() error {
			_, err := b.Update(t.Context(), "k", func(context.Context) (string, error) { db.put("k", "v2"); return "v2", nil })
			return err
		})
		return "v1", nil
	})
	wantErr(t, err, tiered.ErrLockLost)
	expect(t, a, "k", "v2", tiered.TierSource)
}

func TestUpdateOvertakenByCloseSaysSo(t *testing.T) {
	c := instance(t, redistest.Start(t).Addr(), newDatabase().config())
	_, err := c.Update(t.Context(), "k", func(ctx context.Context) (string, error) {
		must(t, c.Group().Close())
		<-ctx.Done()
		return "v", nil
	})
	wantErr(t, err, tiered.ErrClosed)
}
