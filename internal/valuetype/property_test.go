package valuetype

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"
)

// The tag lost:"" marks the fields that JSON should drop, for the tests' own comparison.
type (
	level int8
	title string
	tree  struct {
		Name     title
		Children []*tree `json:",omitempty"`
		ByLevel  map[level]tree
	}
	list  []list
	audit struct {
		ID      int64 `lost:""` // shadowed by account's
		Created time.Time
		Deleted *time.Time `json:",omitzero"`
		note    string     `lost:""`
	}
	Extra struct {
		Score float64 `json:",omitempty"`
		Label string  `json:",omitempty"`
	}
	Contact struct{ Phone string }
	account struct {
		audit
		*Extra
		*Contact
		ID     uint64 `json:"ID,string"`
		Secret []byte `json:"-" lost:""`
		Dash   string `json:"-,"`   //nolint:staticcheck // JSON names it "-"
		Odd    string `json:"a\\b"` //nolint:staticcheck // JSON ignores a malformed name
		cache  *tree  `lost:""`
	}
	Left struct {
		Clash  int `lost:""`
		Winner int `json:"Prize"`
		Twice
	}
	Right struct {
		Clash int `lost:""`
		Prize int `lost:""`
	}
	Twice struct{ Deep string }
	both  struct {
		Left
		Right
	}
	Loop struct {
		*Loop `lost:""`
		N     int
	}
	money struct {
		Cents    int
		Currency string
	}
	invoice struct {
		Total money  `json:",omitzero"`
		Tip   *money `json:",omitzero"`
		Rate  json.Number
	}
)

func (m money) IsZero() bool { return m.Cents == 0 }

var leafTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[level](), reflect.TypeFor[uint64](), reflect.TypeFor[byte](),
	reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[string](), reflect.TypeFor[title](),
	reflect.TypeFor[[]byte](), reflect.TypeFor[time.Time](), reflect.TypeFor[time.Duration](), reflect.TypeFor[any](),
	reflect.TypeFor[tree](), reflect.TypeFor[list](), reflect.TypeFor[account](), reflect.TypeFor[both](),
	reflect.TypeFor[Loop](), reflect.TypeFor[invoice](), reflect.TypeFor[struct{}](),
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// rarely returns one of the hard choices now and then.
func rarely[T any](g generator, usual T, hard ...T) T {
	if g.IntN(8) == 0 {
		return pick(g, hard...)
	}
	return usual
}

func (g generator) typ(depth int) reflect.Type {
	if depth == 0 {
		return pick(g, leafTypes...)
	}
	switch g.IntN(7) {
	case 0:
		return reflect.PointerTo(g.typ(depth - 1))
	case 1:
		return reflect.SliceOf(g.typ(depth - 1))
	case 2:
		return reflect.ArrayOf(g.IntN(3), g.typ(depth-1))
	case 3:
		return reflect.MapOf(pick(g, leafTypes[1], leafTypes[2], leafTypes[3], leafTypes[7], leafTypes[8]), g.typ(depth-1))
	}
	fields := make([]reflect.StructField, 1+g.IntN(3))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: g.typ(g.IntN(depth)), Tag: pick[reflect.StructTag](g,
			``, ``, `json:",omitempty"`, `json:",omitzero"`, `json:",string"`, `json:"-" lost:""`)}
	}
	return reflect.StructOf(fields)
}

func (g generator) text() string {
	return rarely(g, pick(g, "", "plain", "null", `<"é\>`, "\x00\x01\x02\x03\x04\x05\x06\x0e\x0f\x10", "\u2028\ufffd"), "\xff", "a\xc3", "\xfe")
}

func (g generator) dynamic(depth int) any {
	switch g.IntN(4 + 2*min(depth, 1)) {
	case 0:
		return g.text()
	case 1:
		return rarely[any](g, pick[any](g, nil, true, 7, int64(1<<53), uint64(1e18), 0.1, float32(0.1), json.Number("19.99")),
			int64(1<<53+1), uint64(math.MaxUint64), int64(1<<60), json.Number("0.12345678901234567890123"), []byte("abc"))
	case 2:
		return []int64{1, rarely[int64](g, 2, math.MinInt64+1)}
	case 3:
		return map[title]string{title(g.text()): g.text()}
	case 4:
		return []any{g.dynamic(depth - 1), g.dynamic(depth - 1)}
	}
	return map[string]any{g.text(): g.dynamic(depth - 1), g.text(): g.dynamic(depth - 1)}
}

// writable lifts the ban on unexported fields.
func writable(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

func (g generator) value(t reflect.Type, depth int) reflect.Value {
	v := reflect.New(t).Elem()
	switch {
	case g.IntN(6) == 0 || depth == 0:
	case t == timeType:
		at := rarely(g, time.Unix(g.Int64N(4e9), g.Int64N(1e9)), time.Now(), time.Time{}, time.Unix(1e12, 0))
		zone := pick(g, time.UTC, time.Local, time.FixedZone("CET", 3600), time.FixedZone("IST", 19800))
		v.Set(reflect.ValueOf(rarely(g, at.In(zone), at, at.In(time.FixedZone("LMT", 3208)), at.In(time.FixedZone("", 25*3600)))))
	case t == numberType:
		v.SetString(pick(g, "1.10", "12345678901234567890123"))
	case v.CanInt():
		v.SetInt(pick(g, 0, int64(g.Uint64()), math.MinInt64))
	case v.CanUint():
		v.SetUint(g.Uint64())
	case v.CanFloat():
		v.SetFloat(rarely(g, g.NormFloat64()*pick(g, 1, 1e-6, 1e20), math.Copysign(0, -1), math.NaN(), math.Inf(1)))
	default:
		g.fill(v, depth-1)
	}
	return v
}

func (g generator) fill(v reflect.Value, depth int) {
	switch t := v.Type(); t.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(g.text())
	case reflect.Interface:
		if x := g.dynamic(2); x != nil {
			v.Set(reflect.ValueOf(x))
		}
	case reflect.Pointer:
		v.Set(g.value(t.Elem(), depth).Addr())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, g.IntN(3), 4))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			v.Index(i).Set(g.value(t.Elem(), depth))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range g.IntN(3) {
			v.SetMapIndex(g.value(t.Key(), 1), g.value(t.Elem(), depth))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			writable(v.Field(i)).Set(g.value(t.Field(i).Type, depth))
		}
	}
}

// content spells out a value's digits and bytes, without the documented losses.
func content(v reflect.Value) string {
	var parts []string
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && !v.IsNil():
		return "&" + content(v.Elem())
	case kind == reflect.Interface && !v.IsNil():
		return content(v.Elem())
	case v.Type() == timeType:
		return v.Interface().(time.Time).UTC().String()
	case v.Type() == numberType:
		return v.String()
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())
	case kind == reflect.String:
		return strconv.Quote(v.String())
	case kind == reflect.Struct:
		for decl, field := range v.Fields() {
			if _, lost := decl.Tag.Lookup("lost"); !lost {
				parts = append(parts, content(field))
			}
		}
	case kind == reflect.Slice || kind == reflect.Array:
		for _, element := range v.Seq2() {
			parts = append(parts, content(element))
		}
	case kind == reflect.Map:
		for key, element := range v.Seq2() {
			parts = append(parts, content(key)+":"+content(element))
		}
		slices.Sort(parts)
	default:
		return fmt.Sprint(v)
	}
	return "(" + strings.Join(parts, ",") + ")"
}

// addresses collects what a value points to.
func addresses(v reflect.Value, into map[unsafe.Pointer]bool) map[unsafe.Pointer]bool {
	switch kind := v.Kind(); {
	case !v.IsValid() || v.Type() == timeType:
	case kind == reflect.Pointer && !v.IsNil() && v.Type().Elem().Size() > 0:
		into[v.UnsafePointer()] = true
		addresses(v.Elem(), into)
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			addresses(field, into)
		}
	case kind == reflect.String && v.Len() > 0:
		into[v.UnsafePointer()] = true
	case kind == reflect.Map && !v.IsNil(), kind == reflect.Slice && v.Len() > 0 && v.Type().Elem().Size() > 0:
		into[v.UnsafePointer()] = true
		fallthrough
	case kind == reflect.Array:
		for key, element := range v.Seq2() {
			addresses(element, addresses(key, into))
		}
	}
	return into
}

func copyOf(n *node, v reflect.Value, limit int) (copied reflect.Value, heap int64, ok bool) {
	c, to := copier{room: limit}, reflect.New(v.Type())
	ok = c.spend(1, n.maxJSON) && c.copy(n, to.UnsafePointer(), v.Addr().UnsafePointer(), 0)
	return to.Elem(), c.heap, ok
}

func TestCopyAndAlteredAgreeWithJSON(t *testing.T) {
	var copies, alterations, intact int
	for seed := range uint64(1500) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		typ := g.typ(g.IntN(4))
		dynamic := new(plans)
		n := dynamic.of(typ)
		for range 12 {
			original, decoded := g.value(typ, 6), reflect.New(typ).Elem()
			data, err := json.Marshal(original.Addr().Interface())
			if err == nil {
				err = json.Unmarshal(data, decoded.Addr().Interface())
			}
			fail := func(what ...any) {
				t.Helper()
				t.Fatalf("seed %d, %v: %s\n before %s\n after  %s", seed, typ, fmt.Sprint(what...), content(original), content(decoded))
			}
			copied, heap, ok := copyOf(n, original, 1<<20)
			if err != nil {
				if ok {
					fail("copied what JSON refuses: ", err)
				}
				continue
			}
			altered := content(original) != content(decoded)
			c := comparer{plans: dynamic}
			if found := c.compare(n, original, decoded, exact); (found != nil) != altered {
				fail("altered is ", altered, ", but found ", found)
			}
			if altered {
				alterations++
			} else {
				intact++
			}
			if !ok {
				continue
			}
			copies++
			if altered || !reflect.DeepEqual(copied.Interface(), decoded.Interface()) {
				fail(fmt.Sprintf("copied %#v\ndecoded %#v", copied, decoded))
			}
			own := addresses(original, map[unsafe.Pointer]bool{})
			for p := range addresses(copied, map[unsafe.Pointer]bool{}) {
				if own[p] {
					fail("the copy shares memory")
				}
			}
			m := meter{plans: dynamic}
			if held := m.held(n, copied.Addr().UnsafePointer(), 0); held != heap {
				fail("Copy counts ", heap, " bytes and HeapBytes ", held)
			}
			if _, _, ok := copyOf(n, original, len(data)-1); ok {
				fail("copied past the limit")
			}
		}
	}
	if copies < 10_000 || alterations < 1000 || intact < 10_000 {
		t.Errorf("too little was tried: %d copies, %d altered, %d intact", copies, alterations, intact)
	}
}

func TestPlanIsSafeForConcurrentUse(t *testing.T) {
	plan := For[any]()
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			value := []any{tree{Name: "a"}, &both{}, map[int]string{1: "b"}}
			if plan.HeapBytes(value) == 0 || plan.Altered(value, roundTrip[any](t, value)) != nil {
				t.Error("wrong answer")
			}
		})
	}
	all.Wait()
}
