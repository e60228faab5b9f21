package fleettest

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// These key types read either case, and each writes its own.
type (
	lowerKey struct{ text string }
	upperKey struct{ text string }
)

func (k lowerKey) MarshalText() ([]byte, error) { return []byte(k.text), nil }
func (k upperKey) MarshalText() ([]byte, error) { return []byte(k.text), nil }

func (k *lowerKey) UnmarshalText(text []byte) error {
	k.text = strings.ToLower(string(text))
	return nil
}

func (k *upperKey) UnmarshalText(text []byte) error {
	k.text = strings.ToUpper(string(text))
	return nil
}

func TestMembersThatSpellKeysDifferentlyRepeatEachOthersWritesOnce(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	cfg := l2.Config{URL: server.URL()}
	lower := keyedBy(func(id int) lowerKey { return lowerKey{string(rune('a' + id))} })(t, db, cfg)
	upper := keyedBy(func(id int) upperKey { return upperKey{string(rune('A' + id))} })(t, db, cfg)
	for writer, reader := range map[*user]*user{lower: upper, upper: lower} {
		reader.hold(1)
		must(t, writer.delete(1))
		reader.wantCurrentAfter(writer, 1)
		reader.wantLogged("spells keys another way")
		for _, u := range []*user{reader, writer} {
			must(t, u.Group().WaitFor(ctx, reader.Group().Token()))
			settle(u.instance)
		}
	}
	if sent := lower.redis().Sent + upper.redis().Sent; sent != 4 {
		t.Errorf("two writes led to %d entries in the log, want 4", sent)
	}
}

func TestWritesCrossADeployThatAddsNormalize(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	add := func(normalize func(string) string) *tiered.Cache[string, row] {
		users, err := tiered.New(join(t, db, l2.Config{URL: server.URL()}).Group(), tiered.Config[string, row]{
			Name: "users", TTL: ttl, Normalize: normalize, Load: func(ctx context.Context, _ string) (row, error) { return db.load(ctx, 1) },
		})
		must(t, err)
		return users
	}
	old, next := add(nil), add(strings.ToLower)
	for _, pair := range [][2]*tiered.Cache[string, row]{{old, next}, {next, old}} {
		writer, reader := pair[0], pair[1]
		must(t, reader.Group().WaitFor(ctx, writer.Group().Token()))
		_, err := reader.Get(ctx, "Ada")
		must(t, err)
		want := db.commit(1, true)
		must(t, writer.Delete(ctx, "Ada"))
		must(t, reader.Group().WaitFor(ctx, writer.Group().Token()))
		if got, err := reader.Get(ctx, "Ada"); got != want {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}

// stalledKey is a key type whose UnmarshalText, for the text "stall", offers a channel on stalls and waits for that to close.
type stalledKey struct{ text string }

var stalls = make(chan chan struct{})

func (k stalledKey) MarshalText() ([]byte, error) { return []byte(k.text), nil }

func (k *stalledKey) UnmarshalText(text []byte) error {
	if k.text = string(text); k.text == "stall" {
		release := make(chan struct{})
		select {
		case stalls <- release:
			<-release
		default:
		}
	}
	return nil
}

func TestKeyThatIsSlowToParseHoldsUpNoWriteOrSwitch(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	in := keyedBy(func(int) stalledKey { return stalledKey{"plain"} })(t, db, l2.Config{URL: server.URL()})
	var release chan struct{}
	for release == nil { // a key is parsed without a stall if it is heard before the test listens
		must(t, server.Client().XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", "k ANOTHER users stall"}}).Err())
		select {
		case release = <-stalls:
		case <-time.After(100 * time.Millisecond):
		}
	}
	defer close(release)
	must(t, in.Group().SetRate(ctx, 100, tiered.Switch{Reason: "it takes a heartbeat"}))
	must(t, in.overwrite(1))
}
