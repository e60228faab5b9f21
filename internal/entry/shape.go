package entry

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/tiercache/tiercache/internal/structkey"
	"github.com/tiercache/tiercache/internal/wire"
)

const normalizedMark = "+normalized"

// Shape describes the keys to programs that lack their type.
func (k Keys[K]) Shape() wire.KeyShape {
	shape := wire.KeyShape{Text: structkey.ShapeOf(reflect.TypeFor[K]())}
	if k.form == structKey {
		shape.Text = k.fields.Shape()
	}
	if k.normalize != nil || structkey.HasOwnText(shape.Text) {
		shape.Canonical = func(text string) (string, error) {
			key, err := k.OfText(text)
			return key.Text, err
		}
	}
	if k.normalize != nil { // an instance without it spells some keys another way
		shape.Text += normalizedMark
	}
	return shape
}

// CheckText returns [ErrInvalidKey] if the text of a shape shows that no key has this text.
func CheckText(shape, text string) error {
	if err := checkKeyLength(text); err != nil {
		return err
	}
	if err := structkey.CheckShape(strings.TrimSuffix(shape, normalizedMark), text); err != nil {
		return fmt.Errorf("%w %.100q: %w", ErrInvalidKey, text, err)
	}
	return nil
}
