package entry

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/tiercache/tiercache/internal/structkey"
	"github.com/tiercache/tiercache/internal/wire"
)

const normalizedMark = "+normalized"

// Shape describes the form of the keys' text, so that a program without the key type, such as the invalidation command,
// can check a key.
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
	// Instances with and without Normalize give some keys different texts, so their shapes must differ too.
	if k.normalize != nil {
		shape.Text += normalizedMark
	}
	return shape
}

// CheckText returns [ErrInvalidKey] if no key of the given shape can have this text. shape is the Text of a
// [Keys.Shape].
func CheckText(shape, text string) error {
	if err := checkKeyLength(text); err != nil {
		return err
	}
	if err := structkey.CheckShape(strings.TrimSuffix(shape, normalizedMark), text); err != nil {
		return fmt.Errorf("%w %.100q: %w", ErrInvalidKey, text, err)
	}
	return nil
}
