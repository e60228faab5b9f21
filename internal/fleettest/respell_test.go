package fleettest

import (
	"context"
	"strings"
	"testing"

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
