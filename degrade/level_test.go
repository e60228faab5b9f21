package degrade_test

import (
	"strings"
	"testing"

	"github.com/tiercache/tiercache/degrade"
)

func TestLevelNames(t *testing.T) {
	for text, want := range map[string]degrade.Level{"normal": degrade.Normal, "Warning": degrade.Warning, "ERROR": degrade.Error, "sEvErE": degrade.Severe} {
		var got degrade.Level
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want || got.String() != strings.ToLower(text) {
			t.Errorf("%q: got %v and error %v", text, got, err)
		}
	}
	if err := new(degrade.Level).UnmarshalText([]byte("fatal")); err == nil || !strings.Contains(err.Error(), `"fatal"`) {
		t.Errorf("got error %v, want one that names the text", err)
	}
}
