package entry

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	"github.com/tiercache/tiercache/internal/schema"
)

const (
	// MaxValueBytes is the longest that an encoded value may be.
	MaxValueBytes = 16 << 20
	// MaxValueDepth is how many pointers, slices, maps and interfaces may lie within one another in a value that is encoded.
	MaxValueDepth = 10_000
)

var (
	errTooLong = fmt.Errorf("it would have more bytes encoded than the limit of %d", MaxValueBytes)
	errTooDeep = fmt.Errorf("it is cyclic, or nested more than %d deep", MaxValueDepth)
)

// limits refuses a value that is too deep or too long, before a codec can overflow the stack or fill the heap with it.
// It is safe for concurrent use.
type limits struct {
	// TagKeys are the keys of the struct tags, such as "json", by which the codec names and skips fields.
	TagKeys []string
	// Names is set if the codec writes each field's name.
	Names bool

	structs sync.Map // of structPlan, by type
}

type structPlan struct {
	fields   []fieldPlan
	marshals bool
}

type fieldPlan struct {
	index    int
	label    int // the least that the codec spends on it, beside its value
	optional bool
}

// Check returns an error if a value is too deep, or sure to be too long. Data that the value refers to twice counts
// twice, since a codec writes it twice. So the limit on length also bounds the time that Check takes.
func (l *limits) Check(value reflect.Value) error {
	g := gauge{limits: l, room: MaxValueBytes}
	return g.measure(value, 0)
}

func (l *limits) planOf(t reflect.Type) structPlan {
	if known, ok := l.structs.Load(t); ok {
		return known.(structPlan)
	}
	var fields []fieldPlan
	marshals := marshalsItself(t)
	named := l.Names && !marshals
	for f := range t.Fields() {
		if tag := schema.TagOf(f, l.TagKeys...); tag.Inline {
			fields = append(fields, fieldPlan{index: f.Index[0]})
		} else if !tag.Skipped && named {
			fields = append(fields, fieldPlan{f.Index[0], len(tag.Name) + len(`"":0`), tag.Optional})
		} else if !tag.Skipped {
			fields = append(fields, fieldPlan{f.Index[0], 1, true})
		}
	}
	plan := structPlan{fields, marshals}
	l.structs.Store(t, plan)
	return plan
}

func marshalsItself(t reflect.Type) bool {
	methods := reflect.PointerTo(t)
	return methods.Implements(reflect.TypeFor[json.Marshaler]()) || methods.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// gauge is the state of one Check. room is how many bytes are left of MaxValueBytes.
type gauge struct {
	*limits
	room         int
	metMarshaler bool
	// The last struct that was met, which is likely to be the next.
	lastType   reflect.Type
	lastFields []fieldPlan
}

func (g *gauge) measure(v reflect.Value, depth int) (err error) {
	switch kind := v.Kind(); {
	case depth > MaxValueDepth && g.metMarshaler:
		// A type's own marshal method may skip the deep part, so the value need not be invalid. But calling the method
		// could overflow the stack, so the value stays in this process.
		return fmt.Errorf("%w: %w", ErrUnencodable, errTooDeep)
	case depth > MaxValueDepth:
		return errTooDeep
	case kind == reflect.String:
		g.room -= v.Len()
	case kind == reflect.Struct:
		if v.Type() != g.lastType {
			plan := g.planOf(v.Type())
			g.lastType, g.lastFields, g.metMarshaler = v.Type(), plan.fields, g.metMarshaler || plan.marshals && len(plan.fields) > 0
		}
		for _, f := range g.lastFields {
			if field := v.Field(f.index); err == nil && (!f.optional || !field.IsZero()) {
				g.room -= f.label
				err = g.measure(field, depth)
			}
		}
	case kind == reflect.Slice, kind == reflect.Array:
		g.room -= v.Len()
		for i := 0; i < v.Len() && err == nil && g.room >= 0 && v.Type().Elem().Kind() >= reflect.Array; i++ {
			err = g.measure(v.Index(i), depth+1)
		}
	case kind == reflect.Map:
		g.room -= v.Len()
		for entries := v.MapRange(); err == nil && entries.Next(); {
			err = cmp.Or(g.measure(entries.Key(), depth+1), g.measure(entries.Value(), depth+1))
		}
	case (kind == reflect.Pointer || kind == reflect.Interface) && !v.IsNil():
		err = g.measure(v.Elem(), depth+1)
	}
	if err == nil && g.room < 0 {
		return errTooLong
	}
	return err
}
