package tiered_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// giving is a cache whose loader calls row for every key.
func giving[V any](row func() V, changes ...func(*tiered.Config[int, V])) tiered.Config[int, V] {
	cfg := tiered.Config[int, V]{Name: "rows", TTL: time.Hour, Load: func(context.Context, int) (V, error) { return row(), nil }}
	for _, change := range changes {
		change(&cfg)
	}
	return cfg
}

func expectDeep[V any](t *testing.T, c *tiered.Cache[int, V], key int, want V, tier tiered.Tier) {
	t.Helper()
	if r := lookup(t, c, key); r.Err != nil || r.Tier != tier || !reflect.DeepEqual(r.Value, want) {
		t.Fatalf("key %d: got %+v, want %+v from %v", key, r, want, tier)
	}
}

type account struct {
	Name    string
	Secret  string `json:"-"`
	Address *struct{ zip string }
}

// login and secret write themselves for an API, and cannot read that back.
type (
	login  struct{ Name, Hash string }
	secret string
)

func (l login) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"Name":%q,"Kind":"user"}`, l.Name), nil
}

func (secret) MarshalText() ([]byte, error) { return []byte("***"), nil }

// member is equal to another with its id, which must not hide that a field was lost.
type member struct {
	ID     int
	Banned bool `json:"-"`
}

func (m member) Equal(other member) bool { return m.ID == other.ID }

func checkStaysLocal[V any](t *testing.T, place string, value V) {
	t.Run(place, func(t *testing.T) {
		server, cfg := redistest.Start(t), giving(func() V { return value })
		cfg.Settle = tiered.Off // so that a write leaves nothing in Redis
		a, b, single := instance(t, server.Addr(), cfg), instance(t, server.Addr(), cfg), alone(t, cfg)
		for _, c := range []*tiered.Cache[int, V]{a, b, single} {
			expectDeep(t, c, 1, value, tiered.TierSource)
			expectDeep(t, c, 1, value, tiered.TierL1)
		}
		warning(t, a.Stats().Warnings, "altered-value", "Cache rows", place)
		equal(t, "warnings without Redis", len(single.Stats().Warnings), 0)

		hear(t, b.Group(), func() error { return a.Set(t.Context(), 1, value) })
		expectDeep(t, a, 1, value, tiered.TierL1)
		expectDeep(t, b, 1, value, tiered.TierSource)
		equal(t, "entries in Redis", server.Client().Exists(t.Context(), "tiercache:@rows:1").Val(), 0)
	})
}

func TestValueThatTheCodecAltersStaysInItsOwnL1(t *testing.T) {
	checkStaysLocal(t, "account.Secret", account{Name: "n", Secret: "s"})
	checkStaysLocal(t, "account.Address.zip", &account{Address: &struct{ zip string }{"z"}})
	checkStaysLocal(t, "value[].(int)", document{"seats": 3})
	checkStaysLocal(t, "(uint64)", document{"list": []any{document{"id": uint64(1<<63 + 1)}}})
	checkStaysLocal(t, "value[].(string)", document{"name": "caf\xe9"})
	checkStaysLocal(t, "login.Hash", login{"ann", "h"})
	checkStaysLocal(t, "secret differs", secret("s"))
	checkStaysLocal(t, "member.Banned", member{1, true})
	checkStaysLocal(t, "cannot unmarshal", struct{ Label fmt.Stringer }{time.Second})
}

func TestOneAlteredValueLeavesTheOthersShared(t *testing.T) {
	addr, cfg := redistest.Start(t).Addr(), tiered.Config[int, member]{Name: "rows", TTL: time.Hour,
		LoadMany: func(_ context.Context, keys []int) (map[int]member, error) {
			rows := map[int]member{}
			for _, key := range keys {
				rows[key] = member{key, key == 2}
			}
			return rows, nil
		}}
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	a.LookupMany(t.Context(), []int{1, 2, 3})
	expect(t, b, 1, member{1, false}, tiered.TierL2)
	expect(t, b, 2, member{2, true}, tiered.TierSource)
	expect(t, b, 3, member{3, false}, tiered.TierL2)
}

func TestAlteredValueObeysVersions(t *testing.T) {
	addr := redistest.Start(t).Addr()
	cfg := giving(func() member { return member{1, true} }, func(c *tiered.Config[int, member]) {
		c.Version = func(m member) int64 { return int64(m.ID) }
	})
	writer := instance(t, addr, cfg)
	must(t, writer.Set(t.Context(), 1, member{2, true}))
	wantErr(t, instance(t, addr, cfg).Set(t.Context(), 1, member{1, true}), tiered.ErrOutdated)
	behind := instance(t, addr, cfg)
	for range 2 { // its loader reads a replica, whose row is not kept
		expect(t, behind, 1, member{1, true}, tiered.TierSource)
	}
	expect(t, writer, 1, member{2, true}, tiered.TierL1)
}

func TestValueThatTheCodecRefusesIsKeptButCannotBeSet(t *testing.T) {
	cfg := giving(func() float64 { return math.Inf(1) })
	c := instance(t, redistest.Start(t).Addr(), cfg)
	must(t, c.Set(t.Context(), 1, 1))
	err := c.Set(t.Context(), 1, math.NaN())
	wantErr(t, err, tiered.ErrInvalidValue)
	wantMention(t, err, "NaN")
	expect(t, c, 1, math.Inf(1), tiered.TierSource)
	expect(t, c, 1, math.Inf(1), tiered.TierL1)
	must(t, alone(t, cfg).Set(t.Context(), 1, math.NaN()))
}

// counting is a user's own codec, which is trusted.
type counting[V any] struct {
	tiered.JSON[V]
	calls *int
}

func (c counting[V]) Marshal(value V) ([]byte, error) {
	*c.calls++
	return c.JSON.Marshal(value)
}

func TestNothingIsEncodedWithoutRedis(t *testing.T) {
	var calls int
	c := alone(t, giving(func() []int { return []int{1} }, func(c *tiered.Config[int, []int]) { c.Codec = counting[[]int]{calls: &calls} }))
	expectDeep(t, c, 1, []int{1}, tiered.TierSource)
	must(t, c.Set(t.Context(), 2, []int{2}))
	equal(t, "encodings", calls, 0)
}

type node struct{ Next, Also *node }

func chain(length int, forked bool) (head *node) {
	for range length {
		if head = (&node{Next: head}); forked {
			head.Also = head.Next
		}
	}
	return head
}

func checkPastLimit[V any](t *testing.T, name, cause string, value V, whole func(V) bool) {
	t.Run(name, func(t *testing.T) {
		var calls int
		for _, codec := range []tiered.Codec[V]{tiered.JSON[V]{}, counting[V]{calls: &calls}} {
			c := instance(t, redistest.Start(t).Addr(), giving(func() V { return value }, func(c *tiered.Config[int, V]) { c.Codec = codec }))
			err := c.Set(t.Context(), 1, value)
			wantErr(t, err, tiered.ErrInvalidValue)
			wantMention(t, err, cause)
			r := lookup(t, c, 1)
			equal(t, "a whole answer from the loader", r.Err == nil && r.Tier == tiered.TierSource && whole(r.Value), true)
			equal(t, "resident", plumbing.CacheOf(c).Resident("1"), false)
			equal(t, "count", c.Stats().Unstorable, 2)
		}
		equal(t, "encodings", calls, 0)

		single := alone(t, giving(func() V { return value }))
		must(t, single.Set(t.Context(), 1, value))
		r := lookup(t, single, 1)
		equal(t, "a whole answer without Redis", r.Tier == tiered.TierL1 && whole(r.Value), true)
	})
}

func hasLength(want int) func(*node) bool {
	return func(n *node) bool {
		length := 0
		for ; n != nil; n = n.Next {
			length++
		}
		return length == want
	}
}

func TestValuePastALimitIsRefusedBeforeItIsEncoded(t *testing.T) {
	ring, text := &node{}, strings.Repeat("<", tiered.MaxValueBytes+1)
	ring.Next = ring
	repeated := slices.Repeat([][]byte{make([]byte, 1<<20)}, 100_000)
	checkPastLimit(t, "cycle", "cyclic", ring, func(n *node) bool { return n != ring && n.Next == n })
	checkPastLimit(t, "list", "deep", chain(100_000, false), hasLength(100_000))
	checkPastLimit(t, "text", "limit of 16777216", text, func(s string) bool { return s == text })
	checkPastLimit(t, "repeated slice", "limit", repeated, func(s [][]byte) bool { return len(s) == len(repeated) })
	if !testing.Short() {
		checkPastLimit(t, "shared nodes", "limit", chain(40, true), hasLength(40))
	}

	c := instance(t, redistest.Start(t).Addr(), giving(func() *node { return nil }))
	must(t, c.Set(t.Context(), 1, chain(tiered.MaxValueDepth, false)))
	equal(t, "warnings at the limit", len(c.Stats().Warnings), 0)
	texts := instance(t, redistest.Start(t).Addr(), giving(func() string { return "" }))
	wantMention(t, texts.Set(t.Context(), 1, text[:tiered.MaxValueBytes/5]), "limit is 16777216") // only its encoding shows it
}

// menu leaves its parent out of its JSON.
type menu struct {
	Parent   *menu
	Children []*menu
}

func (m *menu) MarshalJSON() ([]byte, error) { return json.Marshal(m.Children) }

func TestCycleBehindAMarshalerIsKeptInL1(t *testing.T) {
	root := new(menu)
	root.Children = []*menu{{Parent: root}}
	c := instance(t, redistest.Start(t).Addr(), giving(func() *menu { return root }))
	expectDeep(t, c, 1, root, tiered.TierSource)
	expectDeep(t, c, 1, root, tiered.TierL1)
}

func TestAlteredValueIsLoadedOnceByEachOfManyInstances(t *testing.T) {
	addr, loads := redistest.Start(t).Addr(), new(atomic.Int64)
	cfg := giving(func() member { loads.Add(1); time.Sleep(20 * time.Millisecond); return member{1, true} })
	var fleet []*tiered.Cache[int, member]
	for range 8 {
		fleet = append(fleet, instance(t, addr, cfg))
	}
	for range 2 {
		var readers sync.WaitGroup
		for _, c := range fleet {
			readers.Go(func() { lookup(t, c, 1) })
		}
		readers.Wait()
	}
	equal(t, "loads", loads.Load(), 8)
}

func TestEveryCallerGetsItsOwnValue(t *testing.T) {
	type counts = map[string]int
	source := counts{"n": 1}
	for _, clone := range []func(counts) counts{nil, maps.Clone[counts]} {
		c := alone(t, giving(func() counts { return source }, func(c *tiered.Config[int, counts]) { c.Clone = clone }))
		written := counts{"n": 1}
		must(t, c.Set(t.Context(), 1, written))
		updated, err := c.Update(t.Context(), 2, func(context.Context) (counts, error) { return counts{"n": 1}, nil })
		must(t, err)
		written["n"]++
		updated["n"]++
		var readers sync.WaitGroup
		for _, key := range []int{1, 1, 2, 2, 3, 3, 3, 3} {
			readers.Go(func() {
				got, _ := c.Get(t.Context(), key)
				loaded, _ := c.GetOrLoad(t.Context(), key, func(context.Context) (counts, error) { return source, nil })
				present, _, _ := c.GetIfPresent(t.Context(), key)
				own, _ := c.Get(tiered.NoStore(t.Context()), key)
				many := c.LookupMany(t.Context(), []int{key, key})
				for i, answer := range []counts{got, loaded, present, own, many[0].Value, many[1].Value} {
					if answer["n"]++; answer["n"] != 2 {
						t.Errorf("key %d, answer %d: %v", key, i, answer)
					}
				}
			})
		}
		readers.Wait()
	}
}

func TestEveryCallerGetsItsOwnFallback(t *testing.T) {
	placeholder := []string{"ask us"}
	c := alone(t, tiered.Config[int, []string]{Name: "rows", TTL: time.Hour,
		Load:     func(context.Context, int) ([]string, error) { return nil, errDatabase },
		Fallback: func(context.Context, int, error) ([]string, error) { return placeholder, nil }})
	lookup(t, c, 1).Value[0] = "changed"
	expectDeep(t, c, 2, []string{"ask us"}, tiered.TierFallback)
}

func TestValueOverAReusedBufferKeepsItsText(t *testing.T) {
	buffer := []byte("tea")
	c := alone(t, giving(func() login { return login{} }))
	must(t, c.Set(t.Context(), 1, login{Name: unsafe.String(&buffer[0], len(buffer))}))
	copy(buffer, "jam")
	expect(t, c, 1, login{Name: "tea"}, tiered.TierL1)
}

func allocationsOfAHit[V any](t *testing.T, cfg tiered.Config[int, V]) float64 {
	c := alone(t, cfg)
	lookup(t, c, 1)
	return testing.AllocsPerRun(100, func() { _, _ = c.Get(t.Context(), 1) })
}

func TestHitAllocatesOnlyForWhatCanBeChanged(t *testing.T) {
	type flat struct {
		ID    int64
		Name  string
		Since time.Time
		Place struct{ Lat, Lon float64 }
		Code  [4]string
	}
	roles := []string{"reader"}
	list := func() []string { return roles }
	immutable := giving(list, func(c *tiered.Config[int, []string]) { c.Immutable = true })
	equal(t, "numbers, strings and times", allocationsOfAHit(t, giving(func() flat { return flat{Name: "n", Since: time.Now()} })), 0)
	equal(t, "Immutable", allocationsOfAHit(t, immutable), 0)
	equal(t, "a slice is copied", allocationsOfAHit(t, giving(list)) > 0, true)
	equal(t, "the Immutable value's address", &lookup(t, alone(t, immutable), 1).Value[0], &roles[0])
}

func TestEntryOfAnotherShapeIsAMiss(t *testing.T) {
	type before struct{ Name string }
	type renamed before
	addr := redistest.Start(t).Addr()
	old := instance(t, addr, giving(func() before { return before{"ann"} }))
	old.LookupMany(t.Context(), []int{1, 2, 3, 4})
	expect(t, instance(t, addr, giving(func() renamed { return renamed{} })), 1, renamed{"ann"}, tiered.TierL2)

	type added struct{ Name, Plan string }
	expect(t, instance(t, addr, giving(func() added { return added{"ann", "pro"} })), 2, added{"ann", "pro"}, tiered.TierSource)
	type hidden struct{ Name, plan string }
	expect(t, instance(t, addr, giving(func() hidden { return hidden{"ann", "pro"} })), 3, hidden{"ann", "pro"}, tiered.TierSource)
	reinterpreted := giving(func() before { return before{"Ann"} }, func(c *tiered.Config[int, before]) { c.Schema = "2" })
	expect(t, instance(t, addr, reinterpreted), 4, before{"Ann"}, tiered.TierSource)
}
