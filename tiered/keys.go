package tiered

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/tiercache/tiercache/internal/crash"
)

// MaxKeyBytes is the longest that a key's text may be.
const MaxKeyBytes = 16 << 10

// keyForm is how a key type turns into text.
type keyForm uint8

const (
	stringKey keyForm = iota
	signedKey
	unsignedKey
	marshaledKey
)

type textKey interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func keyFormOf[K comparable]() (keyForm, error) {
	var key K
	switch v := reflect.ValueOf(&key).Elem(); {
	case v.Kind() == reflect.String:
		return stringKey, nil
	case v.CanInt():
		return signedKey, nil
	case v.CanUint():
		return unsignedKey, nil
	case v.Addr().Type().Implements(reflect.TypeFor[textKey]()):
		return marshaledKey, nil
	}
	return 0, fmt.Errorf("key type %v must be a string, an integer, or a non-pointer type with MarshalText and UnmarshalText", reflect.TypeFor[K]())
}

// ref is a key and its text. Two keys with the same text have the same ref.
type ref[K comparable] struct {
	key  K
	text string
}

func (c *Cache[K, V]) refOf(key K) (ref[K], error) {
	text, err := c.FormatKey(key)
	if err != nil || c.keyForm != marshaledKey {
		return ref[K]{key, text}, err
	}
	// The log names keys by their text, so L1 must hold each under what that text parses to.
	key, err = c.ParseKey(text)
	if again, _ := c.ParseKey(text); err == nil && again != key {
		err = fmt.Errorf("%w: UnmarshalText gives unequal keys for %.100q", ErrInvalidKey, text)
	}
	if err == nil {
		text, err = c.FormatKey(key) // UnmarshalText may give one key for several texts
	}
	return ref[K]{key, text}, err
}

func (c *Cache[K, V]) refOfText(text string) (ref[K], error) {
	key, err := c.ParseKey(text)
	if err != nil {
		return ref[K]{}, err
	}
	return c.refOf(key)
}

// FormatKey returns the text under which Redis, the admin API and key files know a key.
func (c *Cache[K, V]) FormatKey(key K) (text string, err error) {
	switch c.keyForm {
	case stringKey:
		text = reflect.ValueOf(key).String()
	case signedKey:
		text = strconv.FormatInt(reflect.ValueOf(key).Int(), 10)
	case unsignedKey:
		text = strconv.FormatUint(reflect.ValueOf(key).Uint(), 10)
	case marshaledKey:
		if text, err = marshalKey(key); err != nil {
			return "", fmt.Errorf("%w: %w", ErrInvalidKey, err)
		}
	}
	return text, checkKeyLength(text)
}

func marshalKey[K comparable](key K) (_ string, err error) {
	defer crash.Catch(&err)
	text, err := any(&key).(textKey).MarshalText()
	return string(text), err
}

// unmarshalKey gets texts from the log and the hot set, on goroutines where a panic would end the process.
func unmarshalKey[K comparable](key *K, text string) (err error) {
	defer crash.Catch(&err)
	return any(key).(textKey).UnmarshalText([]byte(text))
}

// ParseKey undoes [Cache.FormatKey].
func (c *Cache[K, V]) ParseKey(text string) (key K, err error) {
	if err := checkKeyLength(text); err != nil {
		return key, err
	}
	switch v := reflect.ValueOf(&key).Elem(); c.keyForm {
	case stringKey:
		v.SetString(text)
	case signedKey:
		var n int64
		n, err = strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
	case unsignedKey:
		var n uint64
		n, err = strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
	case marshaledKey:
		err = unmarshalKey(&key, text)
	}
	if number := (*strconv.NumError)(nil); errors.As(err, &number) {
		err = number.Err // without the text, which is quoted below at a bounded length
	}
	if err != nil {
		return key, fmt.Errorf("%w: %.100q is no %v: %w", ErrInvalidKey, text, reflect.TypeFor[K](), err)
	}
	return key, nil
}

func checkKeyLength(text string) error {
	if len(text) > MaxKeyBytes {
		return fmt.Errorf("%w: it has %d bytes and the limit is %d", ErrInvalidKey, len(text), MaxKeyBytes)
	}
	return nil
}
