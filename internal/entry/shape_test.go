package entry_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/entry"
)

func wantCanonical[K comparable](t *testing.T, normalize func(K) K, want bool) {
	t.Helper()
	keys, err := entry.KeysOf(normalize)
	if err != nil {
		t.Fatal(err)
	}
	if shape := keys.Shape(); (shape.Canonical != nil) != want {
		t.Errorf("shape %s: want Canonical to be set: %t", shape.Text, want)
	}
}

// Canonical runs for every write that an instance hears.
func TestOnlyKeysWithSeveralTextsNeedCanonical(t *testing.T) {
	wantCanonical[string](t, nil, false)
	wantCanonical(t, strings.ToLower, true)
	wantCanonical[int](t, nil, false)
	wantCanonical[struct{ text, ID string }](t, nil, false)
	wantCanonical[netip.Addr](t, nil, true)
	wantCanonical[struct {
		Addr netip.Addr
		Port int
	}](t, nil, true)
}

func TestShapeWithNormalizeStillChecksTexts(t *testing.T) {
	keys, _ := entry.KeysOf(func(id int32) int32 { return max(id, 0) })
	shape := keys.Shape().Text
	if shape != "int32+normalized" || entry.CheckText(shape, "42") != nil || entry.CheckText(shape, "x") == nil {
		t.Errorf("shape %s admits the wrong texts", shape)
	}
}
