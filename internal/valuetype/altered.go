package valuetype

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

// Altered reports how a JSON round trip changed the digits or bytes of original
// in making decoded, or nil. The error names the place and quotes no data.
//
// These are no alterations: dropped fields, a time's zone name and monotonic
// reading, nil against empty, and the dynamic type inside an interface. A type
// with its own Unmarshal method may change itself as it likes, so only JSON's
// unmistakable damage is reported there. One that only marshals was not written
// to be read back, and must come back whole.
func (t *Type[V]) Altered(original, decoded V) error {
	if !t.root.alterable {
		return nil
	}
	return t.altered(original, decoded) // apart, because it moves both to the heap
}

func (t *Type[V]) altered(original, decoded V) error {
	c := comparer{plans: &t.dynamic}
	found := c.compare(t.root, reflect.ValueOf(&original).Elem(), reflect.ValueOf(&decoded).Elem(), exact)
	if found == nil {
		return nil
	}
	slices.Reverse(found.path)
	return fmt.Errorf("%s%.200s %s", t.root.label(), strings.Join(found.path, ""), found.what)
}

type alteration struct {
	path []string // from the inside out
	what string
}

const (
	badText     = "is not valid UTF-8, so JSON replaces some of its bytes"
	badKey      = "has a key that is not valid UTF-8, so JSON replaces some of its bytes"
	lostKey     = "has keys that collide or change in JSON"
	lostDigits  = "is a number in an interface, and loses digits as a float64"
	lostBytes   = "is a []byte in an interface, and comes back as base64 text"
	lostPointer = "points to an empty value, and comes back nil"
	movedTime   = "comes back as another instant: JSON drops the seconds of a zone's offset"
	changed     = "comes back as another value"
)

func alteredIf(altered bool, what string) *alteration {
	if !altered {
		return nil
	}
	return &alteration{what: what}
}

func (a *alteration) in(step string) *alteration {
	a.path = append(a.path, step)
	return a
}

// strictness is what counts as an alteration.
type strictness uint8

const (
	exact   strictness = iota // both sides have one type, and any difference counts
	omitted                   // the same, but even parts that JSON keeps well may differ
	loose                     // in an interface or a custom type: only JSON's own damage counts
)

// trackCyclesAfter is the depth from which a comparer remembers where it has been.
const trackCyclesAfter = 100

type comparer struct {
	plans   *plans
	depth   int
	visited map[[2]unsafe.Pointer]bool
}

// compare looks for an alteration from a, whose plan is n, to b.
func (c *comparer) compare(n *node, a, b reflect.Value, s strictness) *alteration {
	if s == exact && !n.alterable {
		return nil
	}
	if b.Kind() == reflect.Interface {
		b = b.Elem()
	}
	if !b.IsValid() {
		return nil // an interface that was null
	}
	if n.marshals && n.typ != b.Type() {
		return c.compareMarshaled(a, b)
	}
	if n.isTime {
		return compareTimes(a, b, s)
	}
	if n.oneWay && s != loose {
		s = omitted
	} else if n.custom {
		s = loose
	}
	switch n.kind {
	case reflect.Interface:
		if a.IsNil() {
			return nil
		}
		return c.compare(c.plans.of(a.Elem().Type()), a.Elem(), b, loose)
	case reflect.Struct:
		return c.compareFields(n, a, b, s)
	case reflect.Array:
		return c.compareElements(n, a, b, s)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.follow(n, a, b, s)
	}
	return compareScalars(a, b, s)
}

// follow compares what a pointer, slice or map refers to.
func (c *comparer) follow(n *node, a, b reflect.Value, s strictness) *alteration {
	if a.IsNil() || n.shared || b.Kind() == n.kind && c.revisits(a.UnsafePointer(), b.UnsafePointer()) {
		return nil
	}
	c.depth++
	defer func() { c.depth-- }()
	switch {
	case n.kind == reflect.Slice:
		return c.compareElements(n, a, b, s)
	case n.kind == reflect.Map:
		return c.compareMaps(n, a, b, s)
	case b.Kind() != reflect.Pointer:
		return c.compare(n.elem, a.Elem(), b, s)
	case b.IsNil():
		return alteredIf(s != loose, lostPointer)
	}
	return c.compare(n.elem, a.Elem(), b.Elem(), s)
}

func (c *comparer) revisits(a, b unsafe.Pointer) bool {
	pair := [2]unsafe.Pointer{a, b}
	if a == b || c.visited[pair] {
		return true
	}
	if c.visited == nil && c.depth > trackCyclesAfter {
		c.visited = map[[2]unsafe.Pointer]bool{}
	}
	if c.visited != nil && b != nil {
		c.visited[pair] = true
	}
	return false
}

var objectType = reflect.TypeFor[map[string]any]()

func (c *comparer) compareFields(n *node, a, b reflect.Value, s strictness) *alteration {
	sameType := n.typ == b.Type()
	if !sameType && b.Type() != objectType {
		return nil
	}
	for i := range n.fields {
		f := &n.fields[i]
		if f.dropped && (f.foreign || s != loose || !sameType) { // a Marshal method may write what JSON would drop
			continue
		}
		from, to, strict := a.Field(i), b, s
		if sameType {
			to = b.Field(i)
		} else if !f.inline {
			to = b.MapIndex(reflect.ValueOf(f.name))
		}
		if s == exact && (f.omitEmpty || f.omitZero || f.fragile) && to.IsZero() {
			strict = omitted
		}
		if found := c.compare(f.node, from, to, strict); found != nil {
			return found.in("." + f.decl.Name)
		}
	}
	return nil
}

func (c *comparer) compareElements(n *node, a, b reflect.Value, s strictness) *alteration {
	switch {
	case b.Kind() == reflect.String:
		return alteredIf(n.isBytes() && a.Len() > 0, lostBytes)
	case b.Kind() != reflect.Slice && b.Kind() != reflect.Array || a.Len() != b.Len():
		return alteredIf(s != loose, changed)
	case s == loose && !n.elem.pointers && n.typ == b.Type():
		return nil
	}
	for i := range a.Len() {
		if found := c.compare(n.elem, a.Index(i), b.Index(i), s); found != nil {
			return found.in("[" + strconv.Itoa(i) + "]")
		}
	}
	return nil
}

func (c *comparer) compareMaps(n *node, a, b reflect.Value, s strictness) *alteration {
	if b.Kind() != reflect.Map {
		return nil
	}
	var byText map[string]reflect.Value // for keys that come back unequal, such as times, or as strings
	for entries := a.MapRange(); entries.Next(); {
		key := entries.Key()
		var to reflect.Value
		if n.key.typ == b.Type().Key() {
			to = b.MapIndex(key)
		}
		if !to.IsValid() {
			if byText == nil {
				byText = entriesByText(b)
			}
			text := keyText(key)
			if !utf8.ValidString(text) && byText[repaired(text)].IsValid() {
				return &alteration{what: badKey}
			}
			if to = byText[text]; !to.IsValid() && s != loose && n.key.kind == reflect.String {
				return &alteration{what: lostKey}
			}
		}
		if found := c.compare(n.elem, entries.Value(), to, s); found != nil {
			return found.in("[key]")
		}
	}
	return alteredIf(a.Len() != b.Len() && (s != loose || n.key.marshals && n.typ != b.Type()), lostKey)
}

func entriesByText(m reflect.Value) map[string]reflect.Value {
	entries := make(map[string]reflect.Value, m.Len())
	for key, value := range m.Seq2() {
		entries[keyText(key)] = value
	}
	return entries
}

// keyText is the name that JSON gives a map's key.
func keyText(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	if text, ok := marshalText(key); ok {
		return text
	}
	return integerText(key)
}

func marshalText(v reflect.Value) (string, bool) {
	if !v.CanInterface() || v.Kind() == reflect.Pointer && v.IsNil() {
		return "", false
	}
	m, ok := reflect.TypeAssert[encoding.TextMarshaler](v)
	if !ok {
		return "", false
	}
	text, err := m.MarshalText()
	return string(text), err == nil
}

// compareMarshaled checks what a Marshal method wrote against what an interface made of it.
func (c *comparer) compareMarshaled(a, b reflect.Value) *alteration {
	if !a.CanInterface() {
		return nil
	}
	if a.CanAddr() {
		a = a.Addr()
	}
	if !a.Type().Implements(jsonMarshaler) {
		if text, ok := marshalText(a); ok {
			return compareScalars(reflect.ValueOf(text), b, loose)
		}
	} else if b.Kind() == reflect.String {
		return nil // such as a time: it is the very text that the method wrote
	}
	data, err := json.Marshal(a.Interface())
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var written any
	if err != nil || decoder.Decode(&written) != nil || written == nil {
		return nil
	}
	return c.compare(c.plans.of(reflect.TypeOf(written)), reflect.ValueOf(written), b, loose)
}

func compareTimes(a, b reflect.Value, s strictness) *alteration {
	if !a.CanInterface() {
		return nil
	}
	from, _ := reflect.TypeAssert[time.Time](a)
	to, _ := reflect.TypeAssert[time.Time](b)
	if from.Equal(to) {
		return nil
	}
	if _, offset := from.Zone(); to.Sub(from) == time.Duration(offset%60)*time.Second {
		return &alteration{what: movedTime}
	}
	return alteredIf(s != loose, changed)
}

func compareScalars(a, b reflect.Value, s strictness) *alteration {
	switch {
	case a.Kind() == reflect.String && b.Kind() == reflect.String:
		from, to := a.String(), b.String()
		if from != to && !utf8.ValidString(from) && (s != loose || to == repaired(from)) {
			return &alteration{what: badText}
		}
		return alteredIf(from != to && s != loose, changed)
	case s == loose:
		return alteredIf(b.Kind() == reflect.Float64 && roundsTo(a, b.Float()), lostDigits)
	case a.CanFloat():
		return alteredIf(math.Float64bits(a.Float()) != math.Float64bits(b.Float()), changed)
	}
	return alteredIf(a.Comparable() && !a.Equal(b), changed)
}

// repaired has U+FFFD for each invalid byte, as JSON writes it.
func repaired(s string) string { return string([]rune(s)) }

func integerText(v reflect.Value) string {
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	}
	return ""
}

// roundsTo reports whether v is a number that became f and lost digits: f
// prints as another number, or converts to another integer.
func roundsTo(v reflect.Value, f float64) bool {
	var text string
	if v.Type() == numberType {
		text = v.String()
	} else if math.Abs(f) >= 1<<53 {
		text = integerText(v)
	}
	if text == "" {
		return false
	}
	if parsed, _ := strconv.ParseFloat(text, 64); parsed != f {
		return false
	}
	number, ok := new(big.Rat).SetString(text)
	printed, finite := new(big.Rat).SetString(strconv.FormatFloat(f, 'g', -1, 64))
	return !ok || !finite || number.Cmp(printed) != 0 ||
		number.IsInt() && math.Abs(f) <= 1<<64 && number.Cmp(new(big.Rat).SetFloat64(f)) != 0
}
