package structkey_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/structkey"
)

type (
	tenant string
	page   struct {
		Size uint8
		desc bool
	}
	search struct {
		Tenant tenant
		ID     int64
		page
		query string
		from  netip.Addr
		_     float64
	}
	pair       struct{ A, B string }
	one[T any] struct{ F T }

	// scoped has the text of its address alone.
	scoped struct {
		netip.Addr
		Tenant string
	}
	// stamped has time.Time's Equal, which knows nothing of Tenant.
	stamped struct {
		time.Time
		Tenant string
	}
	// code ignores case on purpose.
	code   struct{ text string }
	broken struct{ panics bool }
)

func (c code) MarshalText() ([]byte, error)     { return []byte(c.text), nil }
func (c *code) UnmarshalText(text []byte) error { c.text = strings.ToLower(string(text)); return nil }
func (c code) Equal(other code) bool            { return strings.EqualFold(c.text, other.text) }

func (*broken) UnmarshalText([]byte) error { panic("cannot unmarshal") }
func (b broken) MarshalText() ([]byte, error) {
	if b.panics {
		panic("cannot marshal")
	}
	return nil, errors.New("no text")
}

func formOf[K comparable](tb testing.TB) *structkey.Form[K] {
	tb.Helper()
	form, err := structkey.For[K]()
	if err != nil {
		tb.Fatal(err)
	}
	return form
}

func wantText[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	form := formOf[K](t)
	if text, err := form.Format(key); text != want || err != nil {
		t.Errorf("Format gave %q, %v; want %q", text, err, want)
	}
	if back, err := form.Parse(want); back != key || err != nil {
		t.Errorf("Parse(%q) gave %v, %v", want, back, err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || len(err.Error()) > 1000 {
		t.Errorf("got %.1000v, want a short error with %q", err, part)
	}
}

// These texts are in Redis, write queues and key files.
func TestVersion1Golden(t *testing.T) {
	wantText(t, search{Tenant: "acme inc", ID: -42, page: page{10, true}, query: "a-b_c.d:e@f", from: netip.MustParseAddr("::1")},
		"ID=-42,Tenant=acme~20inc,from=::1,page.Size=10,page.desc=true,query=a-b_c.d:e@f")
	wantText(t, search{}, "ID=0,Tenant=,from=,page.Size=0,page.desc=false,query=")
	wantText(t, pair{"{x},B=~%/+", "é\xff\n\x00"}, "A=~7Bx~7D~2CB~3D~7E~25~2F~2B,B=~C3~A9~FF~0A~00")
	wantText(t, struct{ Größe uint64 }{math.MaxUint64}, "Gr~C3~B6~C3~9Fe=18446744073709551615")
	wantText(t, one[time.Time]{time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)}, "F=2026-01-02T03:04:05.000000006Z")
	wantText(t, one[time.Month]{time.May}, "F=5")
	wantText(t, scoped{netip.MustParseAddr("127.0.0.1"), "a"}, "Addr=127.0.0.1,Tenant=a")
	wantText(t, struct{}{}, "-")
}

func TestADeployNeverGivesATextAnotherMeaning(t *testing.T) {
	const text = "A=1,B=2"
	wantText(t, pair{A: "1", B: "2"}, text)
	wantText(t, struct{ B, A string }{A: "1", B: "2"}, text)
	_, err := formOf[struct{ A, C string }](t).Parse(text)
	wantError(t, err, "field C is missing")
	_, err = formOf[struct{ A, B, C string }](t).Parse(text)
	wantError(t, err, "field C is missing")
	_, err = formOf[struct{ A string }](t).Parse(text)
	wantError(t, err, "too many fields: the form is A=<string>")
}

func wantRefused[K comparable](t *testing.T, part string) {
	t.Helper()
	_, err := structkey.For[K]()
	wantError(t, err, part)
}

func TestForNamesTheFieldThatIsNotAllowed(t *testing.T) {
	wantRefused[one[one[float64]]](t, "field F.F has type float64")
	wantRefused[one[*time.Time]](t, "field F has type *time.Time")
	wantRefused[one[any]](t, "field F has type interface")
	wantRefused[one[[2]int]](t, "field F has type [2]int")
	wantRefused[*pair](t, "is not a struct")
}

func TestParseSaysWhatIsWrong(t *testing.T) {
	form := formOf[struct {
		N int8
		S string
	}](t)
	for text, want := range map[string]string{
		"":            "field N is missing or out of order: the form is N=<int8>,S=<string>",
		"S=a,N=1":     "field N is missing or out of order",
		"N=1":         "field S is missing",
		"N=300,S=a":   `field N: "300" is no int8: value out of range`,
		"N=1,S=a~2":   "field S: ~ must be followed by two hexadecimal digits",
		"N=1,S=a~":    "field S: ~ must be followed",
		"N=01,S=a":    `must be written "N=1,S=a"`,
		"N=1,S=a,":    `must be written "N=1,S=a"`,
		"N=1,S=~61 b": `must be written "N=1,S=a~20b"`,
		"N=1,S=~7e":   `must be written "N=1,S=~7E"`,

		"N=" + strings.Repeat("x", 1e5): "invalid syntax",
	} {
		_, err := form.Parse(text)
		wantError(t, err, want)
	}
}

func TestATextTypeMustLeadBack(t *testing.T) {
	_, err := formOf[one[scoped]](t).Format(one[scoped]{scoped{netip.MustParseAddr("::1"), "a"}})
	_, err2 := formOf[one[stamped]](t).Format(one[stamped]{stamped{time.Unix(1, 0).UTC(), "a"}})
	// Each parse of an offset off the hour makes a new zone, and so an unequal key.
	_, err3 := formOf[one[time.Time]](t).Format(one[time.Time]{time.Unix(1, 0).In(time.FixedZone("", 7*60))})
	for _, err := range []error{err, err2, err3} {
		if !errors.Is(err, structkey.ErrLossy) || !strings.Contains(err.Error(), "field F") {
			t.Errorf("got %v, want ErrLossy for field F", err)
		}
	}
}

func TestEqualLetsATextTypeNormalise(t *testing.T) {
	if text, err := formOf[one[code]](t).Format(one[code]{code{"SALE10"}}); text != "F=sale10" {
		t.Errorf("got %q, %v", text, err)
	}
	form, key := formOf[one[time.Time]](t), one[time.Time]{time.Now().In(time.FixedZone("CET", 3600))}
	text, _ := form.Format(key)
	if back, err := form.Parse(text); err != nil || !back.F.Equal(key.F) || back.F.Hour() != key.F.Hour() {
		t.Errorf("%q gave %v, %v", text, back, err)
	}
}

func TestFailingMethodsAreErrors(t *testing.T) {
	form := formOf[one[broken]](t)
	_, err := form.Format(one[broken]{})
	wantError(t, err, "field F: no text")
	_, err = form.Format(one[broken]{broken{true}})
	_, parseErr := form.Parse("F=x")
	if !errors.Is(err, crash.Err) || !errors.Is(parseErr, crash.Err) {
		t.Errorf("got %v and %v, want the panics", err, parseErr)
	}
}

func TestParsedKeyOwnsItsBytes(t *testing.T) {
	buffer := []byte("A=first,B=second")
	key, err := formOf[pair](t).Parse(unsafe.String(&buffer[0], len(buffer)))
	clear(buffer)
	if key != (pair{"first", "second"}) {
		t.Errorf("got %q, %v", key, err)
	}
}

// checkKey holds a key's text to all that is promised of it. Leading back rules out collisions.
func checkKey[K comparable](t *testing.T, form *structkey.Form[K], key K) {
	t.Helper()
	text, err := form.Format(key)
	if back, parseErr := form.Parse(text); err != nil || parseErr != nil || back != key {
		t.Fatalf("%#v gave %q, %v, and then %#v, %v", key, text, err, back, parseErr)
	}
	path := url.URL{Path: text}
	if path.EscapedPath() != text || strings.TrimSpace(text) != text || strings.ContainsAny(text, "{}/*?[\\\"' \n") {
		t.Fatalf("%q needs quoting", text)
	}
}

func TestEveryKeyLeadsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{",", "=", "~", "~2C", ",query=", "{", "}", " ", "a", "."}
	text := func() (s string) {
		for range random.IntN(5) {
			s += pieces[random.IntN(len(pieces))] + string([]byte{byte(random.Uint32())}[:random.IntN(2)])
		}
		return s
	}
	form := formOf[search](t)
	for range 5000 {
		checkKey(t, form, search{
			Tenant: tenant(text()), ID: int64(random.Uint64()) >> random.IntN(64), query: text(),
			page: page{uint8(random.Uint32()), random.IntN(2) == 0}, from: netip.IPv6Loopback().WithZone(text()),
		})
	}
}

func FuzzText(f *testing.F) {
	f.Add("ID=-42,Tenant=acme~20inc,from=::1,page.Size=10,page.desc=true,query=a", "")
	f.Add("ID=+0,Tenant=~7e,from=0::1,page.Size=010,page.desc=T,query=~", ",B=")
	searches, pairs := formOf[search](f), formOf[pair](f)
	f.Fuzz(func(t *testing.T, a, b string) {
		checkKey(t, pairs, pair{a, b})
		if key, err := searches.Parse(a); err == nil {
			if text, _ := searches.Format(key); text != a {
				t.Fatalf("one key has the texts %q and %q", a, text)
			}
			checkKey(t, searches, key)
		}
	})
}
