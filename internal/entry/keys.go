package entry

import (
	"encoding"
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/structkey"
)

// MaxKeyBytes is the longest that a key's text may be.
const MaxKeyBytes = 16 << 10

// ErrInvalidKey is tiered.ErrInvalidKey.
var ErrInvalidKey = errors.New("tiered: invalid key")

// ErrLossyKey means that a key's text parses to a different key, so several keys may share that text.
var ErrLossyKey = fmt.Errorf("%w: its text does not lead back to it; give its type a MarshalText that leaves nothing out, "+
	"or an Equal method if it normalises on purpose", ErrInvalidKey)

var fingerprintSeed = maphash.MakeSeed()

// Keys turns keys of one type into text and back.
type Keys[K comparable] struct {
	form      keyForm
	fields    *structkey.Form[K] // with structKey
	normalize func(K) K          // may be nil
}

// keyForm is how a key type turns into text.
type keyForm uint8

const (
	stringKey keyForm = iota
	signedKey
	unsignedKey
	marshaledKey
	structKey
)

type textKey interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

// KeysOf returns an error if keys of type K have no text. normalize may be nil.
func KeysOf[K comparable](normalize func(K) K) (Keys[K], error) {
	var key K
	switch v := reflect.ValueOf(&key).Elem(); {
	case v.Kind() == reflect.String:
		return Keys[K]{form: stringKey, normalize: normalize}, nil
	case v.CanInt():
		return Keys[K]{form: signedKey, normalize: normalize}, nil
	case v.CanUint():
		return Keys[K]{form: unsignedKey, normalize: normalize}, nil
	case v.Addr().Type().Implements(reflect.TypeFor[textKey]()):
		return Keys[K]{form: marshaledKey, normalize: normalize}, nil
	case v.Kind() == reflect.Struct:
		fields, err := structkey.For[K]()
		return Keys[K]{structKey, fields, normalize}, err
	}
	return Keys[K]{}, fmt.Errorf("key type %v must be a string, an integer, a non-pointer type with MarshalText and UnmarshalText, "+
		"or a struct of those and booleans", reflect.TypeFor[K]())
}

// Key is a key and its text, which share no memory with the caller's key. Two keys with the same text have the same Key.
type Key[K comparable] struct {
	Key  K
	Text string
}

// Normal returns a key's normal spelling.
func (k Keys[K]) Normal(given K) (K, error) {
	if k.normalize == nil {
		return given, nil
	}
	return k.normalized(given)
}

// normalized applies the user's Normalize, and fails if applying it again would change the result. Instances that read
// the key in the invalidation log normalise it again, and must arrive at the same key.
func (k Keys[K]) normalized(given K) (key K, err error) {
	defer crash.Catch(&err)
	if key = k.normalize(given); key != given && k.normalize(key) != key {
		return key, fmt.Errorf("%w: Normalize changes its own result", ErrInvalidKey)
	}
	return key, nil
}

// Of pairs a key, which must be normalised already, with its text. ok reports whether key is set. It can be set
// together with [ErrLossyKey], and key is then the one that the text parses to.
func (k Keys[K]) Of(given K) (key Key[K], ok bool, err error) {
	text, err := k.format(given)
	switch {
	case err != nil:
		return key, false, err
	case k.form == stringKey:
		text = strings.Clone(text) // the caller's may lie over a buffer that is reused
		return Key[K]{*(*K)(unsafe.Pointer(&text)), text}, true, nil
	case k.form == signedKey || k.form == unsignedKey:
		return Key[K]{given, text}, true, nil
	}
	// The log names keys by their text, so L1 must hold each under what that text parses to.
	if key, err = k.canonical(text); err != nil {
		return key, false, err
	}
	if k.form == marshaledKey && key.Key != given && !equal(given, key.Key) {
		return key, true, ErrLossyKey
	}
	return key, true, nil
}

func (k Keys[K]) canonical(text string) (Key[K], error) {
	key, err := k.Parse(text)
	if again, _ := k.Parse(text); err == nil && again != key {
		err = fmt.Errorf("%w: UnmarshalText gives unequal keys for %.100q", ErrInvalidKey, text)
	}
	if err == nil && k.form == marshaledKey {
		text, err = k.format(key) // UnmarshalText may give one key for several texts
	}
	return Key[K]{key, text}, err
}

func equal[K comparable](a, b K) (same bool) {
	defer crash.Catch(new(error))
	key, ok := any(&a).(interface{ Equal(K) bool })
	return ok && key.Equal(b)
}

// Size is the heap that a key holds beyond its own bytes, roughly.
func (k Keys[K]) Size(key Key[K]) int64 {
	if k.form == signedKey || k.form == unsignedKey {
		return 0
	}
	return int64(len(key.Text)+15) &^ 15
}

// Fingerprint returns a hash that stands in for the text of a key that has no usable one. It is valid only in this
// process.
func (k Keys[K]) Fingerprint(key K) string {
	return "#" + strconv.FormatUint(maphash.Comparable(fingerprintSeed, key), 36)
}

// OfText parses a text, and returns the normalised key with that key's own text.
func (k Keys[K]) OfText(text string) (Key[K], error) {
	key, err := k.Parse(text)
	if err == nil {
		key, err = k.Normal(key)
	}
	if err != nil {
		return Key[K]{}, err
	}
	canonical, _, err := k.Of(key)
	return canonical, err
}

// Format returns the text under which Redis, the admin API and key files know a key.
func (k Keys[K]) Format(key K) (string, error) {
	key, err := k.Normal(key)
	if err != nil {
		return "", err
	}
	text, err := k.format(key)
	if err == nil && k.form == marshaledKey {
		switch canonical, _, err := k.Of(key); {
		case err == nil:
			return canonical.Text, nil
		case errors.Is(err, ErrLossyKey):
			return text, err // whoever parses the text would get another key
		}
	}
	return text, err
}

func (k Keys[K]) format(key K) (text string, err error) {
	switch v := reflect.ValueOf(&key).Elem(); k.form {
	case stringKey:
		text = v.String()
	case signedKey:
		text = strconv.FormatInt(v.Int(), 10)
	case unsignedKey:
		text = strconv.FormatUint(v.Uint(), 10)
	case marshaledKey:
		text, err = marshalKey(key)
	case structKey:
		text, err = k.fields.Format(key)
	}
	switch {
	case err == nil:
		return text, checkKeyLength(text)
	case errors.Is(err, structkey.ErrLossy):
		return "", ErrLossyKey
	}
	return "", fmt.Errorf("%w: %w", ErrInvalidKey, err)
}

func marshalKey[K comparable](key K) (_ string, err error) {
	defer crash.Catch(&err)
	text, err := any(&key).(textKey).MarshalText()
	return string(text), err
}

// unmarshalKey turns a panic in the user's UnmarshalText into an error. Texts from Redis are parsed on background
// goroutines, where a panic would end the process.
func unmarshalKey[K comparable](key *K, text string) (err error) {
	defer crash.Catch(&err)
	return any(key).(textKey).UnmarshalText([]byte(text))
}

// Parse undoes Format.
func (k Keys[K]) Parse(text string) (key K, err error) {
	if err := checkKeyLength(text); err != nil {
		return key, err
	}
	switch v := reflect.ValueOf(&key).Elem(); k.form {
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
	case structKey:
		key, err = k.fields.Parse(text)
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
