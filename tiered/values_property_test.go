package tiered_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var (
	timeType   = reflect.TypeFor[time.Time]()
	bigIntType = reflect.TypeFor[big.Int]()

	someZones = []*time.Location{time.UTC, time.Local, zone("Europe/Berlin"), zone("Europe/London"), time.FixedZone("IST", 19800)}
	someTexts = []string{"tea", "<b>&", "café", "\x00", "caf\xe9"}
	// An interface holds one of these, and most often one that JSON gives back.
	heldTypes = []reflect.Type{
		reflect.TypeFor[string](), reflect.TypeFor[float64](), reflect.TypeFor[[]any](), reflect.TypeFor[map[string]any](),
		reflect.TypeFor[int](), reflect.TypeFor[[]byte](), timeType, reflect.TypeFor[*leaf](), reflect.TypeFor[nested](),
		reflect.TypeFor[struct{ Only *int }](), reflect.TypeFor[[1]map[int]int](),
	}
)

// writable reaches unexported fields too.
func writable(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem()
}

// invent fills v at random. Each part stays zero with the given odds, so that some values survive any codec.
func invent(v reflect.Value, random *rand.Rand, zero float64, depth int) {
	if depth > 0 && random.Float64() < zero || depth > 6 {
		return
	}
	fresh := func(t reflect.Type) reflect.Value {
		part := reflect.New(t).Elem()
		invent(part, random, zero, depth+1)
		return part
	}
	switch v = writable(v); {
	case v.Type() == timeType:
		v.Set(reflect.ValueOf(time.Unix(1.7e9+random.Int64N(1e8), random.Int64N(1e9)).In(someZones[random.IntN(len(someZones))])))
	case v.Type() == bigIntType:
		v.Addr().Interface().(*big.Int).Lsh(big.NewInt(random.Int64()), 70)
	case v.CanInt():
		v.SetInt(random.Int64() >> random.IntN(64))
	case v.CanUint():
		v.SetUint(random.Uint64())
	case v.CanFloat():
		v.SetFloat([]float64{1.5, -1e21, 0.1, math.Copysign(0, -1), random.NormFloat64(), math.NaN()}[min(random.IntN(6), random.IntN(9))])
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString(someTexts[min(random.IntN(len(someTexts)), random.IntN(len(someTexts)))])
	case v.Kind() == reflect.Interface:
		v.Set(fresh(heldTypes[min(random.IntN(len(heldTypes)), random.IntN(len(heldTypes)))]))
	case v.Kind() == reflect.Pointer:
		v.Set(fresh(v.Type().Elem()).Addr())
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			invent(field, random, zero, depth+1)
		}
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(4) {
			v.SetMapIndex(fresh(v.Type().Key()), fresh(v.Type().Elem()))
		}
	default:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), random.IntN(4), 5))
		}
		for _, element := range v.Seq2() {
			invent(element, random, zero, depth+1)
		}
	}
}

// dump shows all that a caller can tell of a value.
func dump(v reflect.Value) string {
	if !v.CanAddr() {
		held := reflect.New(v.Type()).Elem()
		held.Set(v)
		v = held
	}
	var parts []string
	switch v = writable(v); v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return "nil"
		}
		return v.Elem().Type().String() + ":" + dump(v.Elem())
	case reflect.Struct:
		if at, ok := v.Interface().(time.Time); ok {
			return fmt.Sprint(at, at.AddDate(0, 6, 0))
		}
		for _, field := range v.Fields() {
			parts = append(parts, dump(field))
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		for key, element := range v.Seq2() {
			parts = append(parts, dump(key)+"="+dump(element))
		}
		slices.Sort(parts)
	default:
		return fmt.Sprintf("%#v", v)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// wreck changes all the memory that a value leads to, from the inside out.
func wreck(v reflect.Value) {
	if v.CanAddr() {
		v = writable(v)
	}
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if !v.IsNil() {
			wreck(v.Elem())
		}
	case reflect.Struct:
		if !v.CanAddr() {
			held := reflect.New(v.Type()).Elem()
			held.Set(v)
			v = held
		}
		for _, field := range v.Fields() {
			if v.Type() != timeType {
				wreck(field)
			}
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		for _, element := range v.Seq2() {
			wreck(element)
		}
		if v.Kind() == reflect.Map {
			v.Clear()
		}
	}
	if v.CanSet() {
		v.SetZero()
	}
}

type (
	leaf struct {
		N    int16
		Text string
		At   time.Time
	}
	nested struct {
		One    leaf
		Ptr    *leaf
		Twice  **int
		List   []leaf
		Grid   [2][]float32
		ByName map[string]*leaf
		ByID   map[int8][]time.Time
		Bytes  []byte
	}
	optioned struct {
		ID      uint64           `json:"id,string"`
		Score   float64          `json:",omitempty"`
		List    []int            `json:",omitempty"`
		Until   time.Time        `json:",omitzero"`
		Skipped []string         `json:"-"`
		private map[string]*leaf //nolint:unused // invent sets it
	}
	Base      struct{ ID, Shadowed int }
	Other     struct{ ID, Own int }
	embedding struct {
		Base
		*Other
		leaf
		Shadowed string
	}
	tree struct {
		Name     string
		Children []*tree
		ByLevel  map[int]tree
		Extra    any
	}
	lists []lists
	// stamped is written as its time alone.
	stamped struct {
		time.Time
		Note []string
	}
	// cents has a text that gives it back, and rounded one that does not.
	cents   struct{ amount int64 }
	rounded struct{ amount int64 }
	// set keeps its members to itself.
	set        struct{ members map[string]bool }
	marshalers struct {
		Price   cents
		Prices  map[string]cents
		Rough   *rounded
		Members set
		Login   []login
		Large   *big.Int
		Sums    map[int]big.Int
	}
)

func (c cents) MarshalText() ([]byte, error)   { return strconv.AppendInt(nil, c.amount, 10), nil }
func (r rounded) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, r.amount&^1, 10), nil }
func (s set) MarshalJSON() ([]byte, error)     { return json.Marshal(slices.Collect(maps.Keys(s.members))) }

func (s set) MarshalText() ([]byte, error) { return s.MarshalJSON() }

func (s *set) UnmarshalText(text []byte) error     { return s.UnmarshalJSON(text) }
func (c *cents) UnmarshalText(text []byte) error   { return json.Unmarshal(text, &c.amount) }
func (r *rounded) UnmarshalText(text []byte) error { return json.Unmarshal(text, &r.amount) }

func (s *set) UnmarshalJSON(data []byte) error {
	var names []string
	err := json.Unmarshal(data, &names)
	s.members = map[string]bool{}
	for _, name := range names {
		s.members[name] = true
	}
	return err
}

// fleetOfThree is two instances on one Redis and one without.
type fleetOfThree struct {
	*testing.T
	groups [3]*tiered.Group
	caches int
}

const inventedRows = 60

// checkType requires the loader's answer from every tier, whatever is done to the other answers.
func checkType[V any](f *fleetOfThree) {
	row := func(seed int) (value V) {
		invent(reflect.ValueOf(&value).Elem(), rand.New(rand.NewPCG(uint64(seed), 18)), []float64{0.05, 0.4, 0.85}[seed%3], 0)
		return value
	}
	for _, c := range []tiered.Codec[V]{tiered.JSON[V]{}, codec.CBOR[V]()} {
		f.caches++
		var given []*V
		cfg := tiered.Config[int, V]{Name: fmt.Sprint("c", f.caches), TTL: time.Hour, Codec: c, HotKeys: tiered.Off,
			Load: func(_ context.Context, seed int) (V, error) {
				given = append(given, new(row(seed)))
				return *given[len(given)-1], nil
			}}
		tiers := map[tiered.Tier]int{}
		check := func(cache *tiered.Cache[int, V], key, seed int) {
			r, want := lookup(f.T, cache, key), row(seed)
			if got, want := dump(reflect.ValueOf(&r.Value)), dump(reflect.ValueOf(&want)); r.Err != nil || got != want {
				f.Fatalf("%v through %T, seed %d, from %v: error %v\ngot  %s\nwant %s", reflect.TypeFor[V](), c, seed, r.Tier, r.Err, got, want)
			}
			tiers[r.Tier]++
			for _, value := range append(given, &r.Value) {
				wreck(reflect.ValueOf(value))
			}
			given = nil
		}
		for _, g := range f.groups {
			cache := newCache(f.T, g, cfg)
			for seed := range 3 * inventedRows {
				check(cache, seed%inventedRows, seed%inventedRows)
			}
			if written := row(0); g == f.groups[2] {
				must(f.T, cache.Set(f.Context(), -1, written))
				wreck(reflect.ValueOf(&written))
				check(cache, -1, 0)
			}
		}
		if tiers[tiered.TierL2] == 0 || tiers[tiered.TierL1] < 3*2*inventedRows {
			f.Errorf("%v through %T was answered by %v", reflect.TypeFor[V](), c, tiers)
		}
	}
}

func TestEveryTierGivesTheLoadersValue(t *testing.T) {
	addr := redistest.Start(t).Addr()
	f := &fleetOfThree{T: t, groups: [3]*tiered.Group{
		instance(t, addr, newDatabase().config()).Group(), instance(t, addr, newDatabase().config()).Group(), newGroup(t, tiered.GroupConfig{}),
	}}
	for _, check := range []func(*fleetOfThree){
		checkType[string], checkType[float64], checkType[[]byte], checkType[time.Time], checkType[[3]*string], checkType[any],
		checkType[map[string]any], checkType[map[uint8]map[string][]int], checkType[leaf], checkType[*nested], checkType[[]optioned],
		checkType[embedding], checkType[*tree], checkType[lists], checkType[[]stamped], checkType[marshalers], checkType[map[cents]*set],
		checkType[account],
	} {
		check(f)
	}
}
