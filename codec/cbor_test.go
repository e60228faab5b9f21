package codec_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/tiered"
)

type (
	jsonOnly    struct{ n int }
	textOnly    struct{ text string }
	textAndJSON struct{ textOnly }
	chain       struct {
		Next   *chain
		Parent *chain `json:"-"`
		owner  *chain
	}
)

func (j jsonOnly) MarshalJSON() ([]byte, error)     { return strconv.AppendInt(nil, int64(j.n), 10), nil }
func (j *jsonOnly) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &j.n) }
func (t textOnly) MarshalText() ([]byte, error)     { return []byte(t.text), nil }
func (t *textOnly) UnmarshalText(text []byte) error { t.text = string(text); return nil }

func (textAndJSON) MarshalJSON() ([]byte, error) { return nil, errors.ErrUnsupported }
func (*textAndJSON) UnmarshalJSON([]byte) error  { return errors.ErrUnsupported }

func wantKept[V any](t *testing.T, value V) {
	t.Helper()
	if decoded := roundTrip(t, codec.CBOR[V](), value); !reflect.DeepEqual(decoded, value) {
		t.Errorf("%.200v came back as %.200v", any(value), any(decoded))
	}
}

func TestCBORKeepsValues(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 123456789, time.UTC)
	wantKept(t, []time.Time{at, {}})
	wantKept(t, map[string]any{"id": int64(9007199254740993), "bytes": []byte{1}, "\xff": "\xfe", "at": at, "nested": map[string]any{"x": math.Inf(1)}})
	wantKept(t, struct {
		Zero     *int `json:",omitempty"`
		Upper    int  `json:"A"`
		Lower    int  `json:"a"`
		Both     textAndJSON
		Optional *textOnly
		Text     textOnly
		Raw      json.RawMessage
		Addr     netip.Addr
		Large    *big.Int
		Unsigned uint64
	}{new(0), 1, 2, textAndJSON{textOnly{"3"}}, nil, textOnly{"a"}, json.RawMessage(`{"a": 1}`), netip.IPv6Loopback(), new(big.Int).Lsh(big.NewInt(1), 100), math.MaxUint64})

	zoned := at.In(time.FixedZone("IST", 19800))
	if got := roundTrip(t, codec.CBOR[time.Time](), zoned); got.Format(time.RFC3339Nano) != zoned.Format(time.RFC3339Nano) {
		t.Errorf("%v came back as %v", zoned, got)
	}
	if got := roundTrip(t, codec.CBOR[float64](), math.NaN()); !math.IsNaN(got) {
		t.Errorf("NaN came back as %v", got)
	}
}

func TestCBORAcceptsLargeValues(t *testing.T) {
	const count = 140_000 // past the library's default limits
	wantKept(t, make([]int, count))
	large := map[int]bool{}
	for i := range count {
		large[i] = true
	}
	wantKept(t, large)
	var deep *chain
	for range 4000 {
		deep = &chain{Next: deep}
	}
	wantKept(t, deep)
}

func TestCBORRefusesWhatItCannotKeep(t *testing.T) {
	cyclic, object := &chain{}, map[string]any{}
	cyclic.Next, object["self"] = cyclic, []any{object}
	old := time.Date(1880, 1, 1, 0, 0, 0, 0, time.FixedZone("LMT", 3208))
	for _, c := range []struct {
		value any
		want  string
	}{
		{cyclic, "cyclic"},
		{object, "cyclic"},
		{struct{ At [1]time.Time }{[1]time.Time{old}}, "offset has seconds"},
		{map[time.Time]int{old: 1}, "offset has seconds"},
		{&time.Time{}, "would come back nil"},
		{new([]int), "would come back nil"},
		{[]jsonOnly{{3}}, "jsonOnly would lose its unexported fields"},
		{make(chan int), "unsupported type"},
	} {
		_, err := codec.CBOR[any]().Marshal(c.value)
		wantError(t, err, c.want)
	}

	unseen := &chain{}
	unseen.Parent, unseen.owner = unseen, unseen
	if got := roundTrip(t, codec.CBOR[*chain](), unseen); *got != (chain{}) {
		t.Errorf("a cycle through dropped fields gave %v", got)
	}
}

// wantEncoding checks what a cache says of a value: nothing if want is empty, or else an error that mentions it.
func wantEncoding[V any](t *testing.T, value V, want string) {
	t.Helper()
	for _, c := range []tiered.Codec[V]{codec.CBOR[V](), codec.Zstd(codec.CBOR[V]())} {
		_, err := entry.NewEncoding[V](c, tiered.Codec[V](tiered.JSON[V]{}), "").Encode(value)
		if want != "" {
			wantError(t, err, want)
		} else if err != nil {
			t.Error(err)
		}
	}
}

func TestWhatCBORWouldAlterStaysOutOfRedis(t *testing.T) {
	type (
		link struct {
			url.URL // its MarshalBinary writes the whole struct
			Title   string
		}
		left  struct{ ID int }
		right struct{ ID int }
		page  struct {
			left
			right
			Links   []link
			Draft   string `cbor:"-"`
			Token   string `json:"-" cbor:"token"`
			Created time.Time
			cents   int
		}
	)
	for want, value := range map[string]page{
		"":                   {Token: "t", Links: []link{{}}, Created: time.Now().In(time.FixedZone("IST", 19800))},
		"page.left.ID":       {left: left{1}},
		"page.right.ID":      {right: right{1}},
		"page.Links[].Title": {Links: []link{{Title: "t"}}},
		"page.Draft":         {Draft: "d"},
		"page.cents":         {cents: 1},
	} {
		wantEncoding(t, value, want)
	}
}
