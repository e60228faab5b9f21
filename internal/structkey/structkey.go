// Package structkey turns struct keys into text and back. Version 1 of the text is
//
//	ID=42,Page.Size=10,Tenant=acme~20inc
//
// Each field is written with its path, in the byte order of the paths. So
// reordering fields changes no text, and adding, removing or renaming one changes
// them all: no text comes to mean another key.
//
// structkey.go formats and parses whole keys, field.go single fields, and escape.go their bytes. shape.go describes a
// key type to programs that lack it, and checks a text against such a description.
package structkey

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/tiercache/tiercache/internal/crash"
)

// ErrLossy is wrapped by Format's error for a key that its text would not lead
// back to, because a field's MarshalText leaves something out.
var ErrLossy = errors.New("its text does not lead back to it")

// noFields is the text of a struct without fields, since a key file skips empty lines.
const noFields = "-"

// Form is the text form of K. It is safe for concurrent use.
type Form[K comparable] struct{ fields []field }

// For returns the form of K, a struct of strings, integers, booleans, types
// with MarshalText and UnmarshalText, and such structs. K's own methods are not used.
func For[K comparable]() (*Form[K], error) {
	t := reflect.TypeFor[K]()
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("key type %v is not a struct", t)
	}
	fields, err := fieldsOf(t, "", 0)
	if err != nil {
		return nil, fmt.Errorf("key type %v: %w", t, err)
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.path, b.path) })
	return &Form[K]{fields}, nil
}

// Format returns the key's text. Keys that differ have different texts, unless
// an Equal method calls the fields that differ equal, as time.Time's does.
func (f *Form[K]) Format(key K) (_ string, err error) {
	defer crash.Catch(&err)
	if len(f.fields) == 0 {
		return noFields, nil
	}
	text := make([]byte, 0, 128)
	for i := range f.fields {
		field := &f.fields[i]
		if i > 0 {
			text = append(text, ',')
		}
		if text, err = field.appendValue(append(text, field.label...), field.in(unsafe.Pointer(&key))); err != nil {
			return "", fmt.Errorf("field %s: %w", field.path, err)
		}
	}
	return string(text), nil
}

// Parse undoes Format, and accepts no other spelling. The key shares no memory with text.
func (f *Form[K]) Parse(text string) (K, error) {
	var key, none K
	if err := f.read(&key, text); err != nil {
		return none, err
	}
	switch canonical, err := f.Format(key); {
	case err != nil:
		return none, err
	case canonical != text:
		return none, fmt.Errorf("the key must be written %.200q", canonical)
	}
	return key, nil
}

func (f *Form[K]) read(key *K, text string) (err error) {
	defer crash.Catch(&err)
	for i := range f.fields {
		field := &f.fields[i]
		var part string
		part, text, _ = strings.Cut(text, ",")
		value, ok := strings.CutPrefix(part, field.label)
		if !ok {
			return fmt.Errorf("field %s is missing or out of order: the form is %s", field.path, f.pattern())
		}
		if err := field.parse(field.in(unsafe.Pointer(key)), value); err != nil {
			return fmt.Errorf("field %s: %w", field.path, err)
		}
	}
	if len(f.fields) > 0 && text != "" {
		return fmt.Errorf("it has too many fields: the form is %s", f.pattern())
	}
	return nil
}

func (f *Form[K]) pattern() string {
	parts := make([]string, len(f.fields))
	for i, field := range f.fields {
		parts[i] = field.label + "<" + field.typ.String() + ">"
	}
	return strings.Join(parts, ",")
}
