package tiered_test

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// storeFirstFormat stores an entry as release c9359d9 did: the codec's bytes alone, under the hash of Schema and the codec's name.
func storeFirstFormat(t *testing.T, server *redistest.Server, key int, schema string, entry entryformat.Entry) {
	hash, client := fnv.New64a(), server.Client()
	hash.Write([]byte(schema))
	entry.Schema, entry.Loaded, entry.Expires = hash.Sum64(), time.Now(), time.Now().Add(time.Hour)
	epoch := client.HGet(t.Context(), fleetControl+"state", "epoch").Val()
	head := fmt.Sprintf("tc1%016s%s", epoch, strings.Repeat("0", 21+18+13))
	must(t, client.Set(t.Context(), fmt.Sprint("tiercache:@rows:", key), head+string(entry.Body()), time.Hour).Err())
}

// checkFirstFormat requires the loader's row, from the given tier, where Redis has those bytes for it.
func checkFirstFormat[V any](t *testing.T, name, stored string, row V, tier tiered.Tier, changes ...func(*tiered.Config[int, V])) {
	t.Run(name, func(t *testing.T) {
		server, cfg := redistest.Start(t), giving(func() V { return row }, changes...)
		c, schema := instance(t, server.Addr(), cfg), cfg.Schema
		if named, ok := cfg.Codec.(codec.Codec[V]); ok {
			schema += "\x00" + named.CodecName()
		}
		storeFirstFormat(t, server, 1, schema, entryformat.Entry{Value: []byte(stored)})
		r := lookup(t, c, 1)
		equal(t, "answer", printed(r.Value), printed(row))
		equal(t, "tier", r.Tier, tier)
	})
}

func pinned[V any](c *tiered.Config[int, V]) { c.Schema = tiered.SchemaOf[V]() + "-2" }

func encodedBy[V any](codec tiered.Codec[V]) func(*tiered.Config[int, V]) {
	return func(c *tiered.Config[int, V]) { c.Codec = codec }
}

func TestFirstFormatOpensIfItIsWhole(t *testing.T) {
	type (
		user struct {
			Name   string
			Banned bool
		}
		sparse struct {
			Name   string
			Banned bool `json:",omitempty"`
		}
		texts struct {
			ID    uuid.UUID
			Price decimal.Decimal
			Large *big.Int
			Addr  netip.Addr
			Lines []map[string]user
			Gone  time.Time
		}
		shadowing struct {
			Base
			Shadowed int
		}
	)
	const opens, misses = tiered.TierL2, tiered.TierSource
	checkFirstFormat(t, "string", `"ann"`, "ann", opens)
	checkFirstFormat(t, "struct", `{"Name":"ann","Banned":false}`, user{"ann", false}, opens)
	checkFirstFormat(t, "types with a text", `{"ID":"ffffffff-ffff-ffff-ffff-ffffffffffff","Price":"12.5","Large":7,"Addr":"::1",`+
		`"Lines":[{"a":{"Name":"","Banned":true}}],"Gone":"0001-01-01T00:00:00Z"}`,
		texts{uuid.Max, decimal.New(125, -1), big.NewInt(7), netip.IPv6Loopback(), []map[string]user{{"a": {Banned: true}}}, time.Time{}}, opens)
	checkFirstFormat(t, "optional field, present", `{"Name":"ann","Banned":true}`, sparse{"ann", true}, opens)
	checkFirstFormat(t, "optional field, same shape", `{"Name":"ann"}`, sparse{"ann", false}, opens, pinned)
	checkFirstFormat(t, "CBOR", "cb1:\xa2dNamecannfBanned\xf5", user{"ann", true}, opens, encodedBy(codec.CBOR[user]()))
	checkFirstFormat(t, "raw string", "st1:ann", "ann", opens, encodedBy(codec.String[string]()))
	message := encodedBy(codec.Proto[*typepb.Field]())
	checkFirstFormat(t, "message, same shape", "pb1:\x18\x07", &typepb.Field{Number: 7}, opens, message, pinned)

	checkFirstFormat(t, "field added", `{"Name":"ann"}`, user{"ann", true}, misses)
	checkFirstFormat(t, "optional field added", `{"Name":"ann"}`, sparse{"ann", true}, misses)
	checkFirstFormat(t, "message's field added", "pb1:\x18\x07", &typepb.Field{Number: 7, Packed: true}, misses, message)
	checkFirstFormat(t, "dropped field", `{"ID":1}`, member{1, true}, misses, pinned)
	checkFirstFormat(t, "unexported field", `[{"Name":"ann"}]`, []struct{ Name, plan string }{{"ann", "pro"}}, misses, pinned)
	checkFirstFormat(t, "shadowed field", `{"ID":1,"Shadowed":3}`, shadowing{Base{1, 2}, 3}, misses)
	checkFirstFormat(t, "number in an interface", `{"seats":3}`, document{"seats": 3}, misses, pinned)
	checkFirstFormat(t, "own marshaler", `{"Name":"ann","Kind":"user"}`, login{"ann", "h"}, misses, pinned)
	checkFirstFormat(t, "own text", `"2"`, rounded{3}, misses, pinned)
	checkFirstFormat(t, "raw JSON", `{"a":1}`, json.RawMessage(`{"a": 1}`), misses)
}

func TestFirstFormatsTimesOpenOnceTheLoaderIsSeenToGiveUTC(t *testing.T) {
	for name, tier := range map[string]tiered.Tier{"UTC": tiered.TierL2, "Europe/London": tiered.TierSource, "Europe/Berlin": tiered.TierSource} {
		server, at := redistest.Start(t), time.Date(2027, 1, 1, 9, 0, 0, 0, zone(name))
		c := instance(t, server.Addr(), giving(func() time.Time { return at }))
		for key, want := range []tiered.Tier{tiered.TierSource, tier, tier} {
			storeFirstFormat(t, server, key, "", entryformat.Entry{Value: []byte(at.Format(`"` + time.RFC3339 + `"`))})
			r := lookup(t, c, key)
			equal(t, name, timeText(r.Value), timeText(at))
			equal(t, name+"'s tier", r.Tier, want)
		}
	}
}

func TestFirstFormatsNotFoundOpens(t *testing.T) {
	server := redistest.Start(t)
	c := instance(t, server.Addr(), giving(func() member { return member{} }))
	storeFirstFormat(t, server, 1, "", entryformat.Entry{NotFound: true})
	wantErr(t, lookup(t, c, 1).Err, tiered.ErrNotFound)
}

// A change to this needs a new value format.
func TestValueFormatGolden(t *testing.T) {
	type meeting struct{ At time.Time }
	server := redistest.Start(t)
	lookup(t, instance(t, server.Addr(), giving(func() meeting { return meeting{time.Date(2027, 3, 1, 9, 0, 0, 0, zone("Europe/Berlin"))} })), 1)
	entry, _, err := entryformat.Decode([]byte(server.Client().Get(t.Context(), "tiercache:@rows:1").Val()))
	must(t, err)
	equal(t, "value", string(entry.Value), "\x11\xa08\x01\rEurope/Berlin"+`{"At":"2027-03-01T09:00:00+01:00"}`)
	equal(t, "schema", fmt.Sprintf("%x", entry.Schema), "44a72059d9630cb")
}
