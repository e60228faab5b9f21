package tiered_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func lowerCase(c *config) {
	c.Normalize = strings.ToLower
	c.ValidKey = func(key string) bool { return key == strings.ToLower(key) }
}

func TestEveryReadNormalizesItsKey(t *testing.T) {
	db := newDatabase("ab", "1", "cd", "2", "ef", "3")
	c := alone(t, db.config(lowerCase))
	expect(t, c, "AB", "1", tiered.TierSource)
	expect(t, c, "aB", "1", tiered.TierL1)
	wantPresent(t, c, "Ab", "1")
	value, err := c.GetOrLoad(t.Context(), "AB", func(context.Context) (string, error) { return "loaded again", nil })
	equal(t, "GetOrLoad", fmt.Sprint(value, err), "1<nil>")
	value, err = c.Get(t.Context(), "AB")
	equal(t, "Get", fmt.Sprint(value, err), "1<nil>")
	rows, err := c.GetMany(t.Context(), []string{"AB", "CD", "Cd"})
	equal(t, "GetMany", fmt.Sprint(rows, err), "map[AB:1 CD:2 Cd:2] <nil>")
	equal(t, "loads", db.loads.Load(), 2)
	expectIn(tiered.NoStore(t.Context()), t, c, "AB", "1", tiered.TierSource)

	text, err := c.FormatKey("AB")
	equal(t, "FormatKey", fmt.Sprint(text, err), "ab<nil>")
	must(t, plumbing.CacheOf(c).Preload(t.Context(), []string{"EF"}, false)[0].Err)
	equal(t, "Resident", plumbing.CacheOf(c).Resident("eF"), true)
	status, err := c.Handle().Inspect(t.Context(), "Ef")
	equal(t, "Inspect", err == nil && status.L1 != nil, true)
}

func TestEveryWriteNormalizesItsKey(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("ab", "0")
	cfg := db.config(lowerCase, func(c *config) { c.Version = func(v string) int64 { return int64(v[0]) } })
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	ctx, next := t.Context(), ""
	for i, write := range []func() error{
		func() error { return a.Delete(ctx, "AB") },
		func() error { return a.Set(ctx, "AB", next) },
		func() error { return a.Handle().Delete(ctx, "AB") },
		func() error { return a.DeleteVersion(ctx, "AB", int64(next[0])-1) },
		func() error {
			_, err := a.Update(ctx, "AB", func(context.Context) (string, error) { return next, nil })
			return err
		},
	} {
		lookup(t, a, "Ab")
		lookup(t, b, "aB")
		next = fmt.Sprint(i + 1)
		db.put("ab", next)
		hear(t, b.Group(), write)
		equal(t, fmt.Sprint("answers after write ", i), lookup(t, b, "aB").Value+lookup(t, a, "Ab").Value, next+next)
	}
}

func TestDatabaseMaySpellKeysItsOwnWay(t *testing.T) {
	db := newDatabase("AB", "1")
	c := alone(t, db.config(lowerCase, func(c *config) {
		c.Load, c.Filter = nil, &tiered.Filter[string]{Keys: db.listKeys}
		c.LoadMany = func(ctx context.Context, _ []string) (map[string]string, error) { return db.loadMany(ctx, db.keys()) }
	}))
	must(t, c.RebuildFilter(t.Context()))
	expect(t, c, "Ab", "1", tiered.TierSource)
	equal(t, "warnings", len(c.Stats().Warnings), 0)
}

func TestNormalizeMustLeaveANormalKeyAlone(t *testing.T) {
	c := alone(t, newDatabase().config(func(c *config) { c.Normalize = func(key string) string { return "user:" + key } }))
	wantErr(t, lookup(t, c, "k").Err, tiered.ErrInvalidKey)
	wantMention(t, c.Delete(t.Context(), "k"), "Normalize")
}
