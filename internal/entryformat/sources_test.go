package entryformat

import (
	"errors"
	"reflect"
	"testing"

	"github.com/tiercache/tiercache/internal/tags"
)

const goldenSources = "\x01" + "\x00\x0e\x35\xfa\x93\x1a\x00\x01" + "\x00\x00\x00\x0c" + "\x00\x00\x00\x02" + "prices stock" +
	"\x00\x00\x00\x00\x00\x00\x00\x07" + "\x01\x02\x03\x04\x05\x06\x07\x08"

func TestADerivedEntryIsGolden(t *testing.T) {
	e := sampleEntry
	e.Settling, e.Sources = true, Sources{[]string{"prices", "stock"}, []tags.Hash{7, 0x0102030405060708}, 4000000000000001}
	body := e.Body()
	if got, want := string(body[bodyStartSize-1:]), "\x06"+goldenSources+`"v"`; got != want {
		t.Errorf("from its flags on, the body is\n%q, want\n%q", got, want)
	}
	if back, err := DecodeBody(body); err != nil || !back.Settling || back.NotFound || !reflect.DeepEqual(back.Sources, e.Sources) || string(back.Value) != `"v"` {
		t.Errorf("it opens as %+v, error %v", back, err)
	}
	if e.NotFound = true; !HasValue(sampleHead+string(body)) || HasValue(sampleHead+string(e.Body())) {
		t.Error("a derived value and a derived not-found are not told apart")
	}
}

func TestSourcesThatAreCutShortOrOfAnotherVersionAreRefused(t *testing.T) {
	for _, data := range []string{"", "\x02" + goldenSources[1:], goldenSources[:10], goldenSources[:len(goldenSources)-1]} {
		if _, _, err := cutSources([]byte(data)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%q gives %v", data, err)
		}
	}
}

func TestAMarkIsNoBody(t *testing.T) {
	data := []byte(sampleHead + "ms11700000000000")
	if _, _, err := Decode(data); !errors.Is(err, ErrEmpty) || BodyStart(data) != nil {
		t.Errorf("got error %v and the start %q", err, BodyStart(data))
	}
}
