package structkey_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/structkey"
)

func TestShapeAdmitsOnlyWhatFormatWrites(t *testing.T) {
	type key struct {
		Tenant string
		ID     uint8
		Live   bool
		Addr   netip.Addr
	}
	form, err := structkey.For[key]()
	if err != nil {
		t.Fatal(err)
	}
	// Redis holds this text for other releases to read.
	const shape = "Addr=text,ID=uint8,Live=bool,Tenant=string"
	if got := form.Shape(); got != shape {
		t.Fatalf("the shape is %q", got)
	}
	good, _ := form.Format(key{"a, b=c", 7, true, netip.IPv6Loopback()})
	change := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for _, c := range []struct{ shape, text, problem string }{
		{shape, good, ""},
		{shape, change("ID=7", "ID=07"), `field ID: it must be written "7"`},
		{shape, change("ID=7", "ID=256"), "out of range"},
		{shape, change("true", "TRUE"), `must be written "true"`},
		{shape, change("~20", " "), "~20"},
		{shape, change("ID=7,Live=true", "Live=true,ID=7"), "out of order"},
		{shape, good + ",", "the form is"},
		{"-", "-", ""},
		{"-", "", "the form is"},
		{"int64", "-42", ""},
		{"int64", "+42", `must be written "42"`},
		{"int64", "4.2e1", "no int64"},
		{"string", " any, thing=~", ""},
		{"text", "any~", ""},
		{"of a later release", "any~", ""},
	} {
		if err := structkey.CheckShape(c.shape, c.text); (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%q as %s: got %v, want %q", c.text, c.shape, err, c.problem)
		}
	}
}
