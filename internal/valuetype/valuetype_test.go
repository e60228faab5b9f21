package valuetype

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func roundTrip[V any](tb testing.TB, value V) (decoded V) {
	tb.Helper()
	data, err := json.Marshal(&value)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		tb.Error(err)
	}
	return decoded
}

type (
	event struct {
		time.Time
		Name string
	}
	date       struct{ time.Time }
	ownEvent   event
	box[T any] struct {
		time.Time
		Item T
	}
	// sealed has a pointer receiver, which JSON cannot use in a map.
	sealed  struct{ text string }
	message struct {
		state         struct{ info *int }
		Name          string
		unknownFields []byte
		sizeCache     int32
		hidden        int
	}
	// folded is equal to its text in lower case.
	folded struct{ text string }
	// document decodes by its own method, which changes a field on purpose.
	document struct {
		Title  string
		Data   any
		Parent *document `json:"-"`
	}
	exactNumbers struct{ Data any }
)

func (e ownEvent) MarshalJSON() ([]byte, error)   { return json.Marshal([]any{e.Time, e.Name}) }
func (b box[T]) MarshalJSON() ([]byte, error)     { return json.Marshal([]any{b.Time, b.Item}) }
func (s *sealed) MarshalText() ([]byte, error)    { return []byte(s.text), nil }
func (s *sealed) UnmarshalText(text []byte) error { s.text = string(text); return nil }
func (*message) ProtoMessage()                    {}
func (f folded) MarshalText() ([]byte, error)     { return []byte(strings.ToLower(f.text)), nil }
func (f *folded) UnmarshalText(text []byte) error { f.text = string(text); return nil }

func (d *document) UnmarshalJSON(data []byte) error {
	type plain document
	err := json.Unmarshal(data, (*plain)(d))
	d.Title, d.Parent = strings.ToUpper(d.Title), d
	return err
}

func (e *exactNumbers) UnmarshalJSON(data []byte) error {
	type plain exactNumbers
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.UseNumber()
	return decoder.Decode((*plain)(e))
}

func wantDropped[V any](t *testing.T, want ...string) {
	t.Helper()
	if got := For[V]().DroppedFields(); !slices.Equal(got, want) {
		t.Errorf("%v: dropped %q, want %q", reflect.TypeFor[V](), got, want)
	}
}

func TestDroppedFields(t *testing.T) {
	type Address struct{ zip string }
	type User struct {
		sync.Mutex
		mu      *sync.RWMutex
		_       int
		none    struct{}
		Address *Address
		Seen    time.Time
		From    netip.Addr
		Balance *big.Int
		Note    sql.NullString
	}
	_ = []any{Address{}.zip, User{}.mu, User{}.none, message{}.state, message{}.unknownFields, message{}.sizeCache, message{}.hidden}
	wantDropped[User](t, "User.Address.zip")
	wantDropped[map[string][]*User](t, "User.Address.zip")
	wantDropped[account](t, "account.audit.ID", "account.audit.note", "account.Secret", "account.cache")
	wantDropped[both](t, "both.Left.Clash", "both.Right.Clash", "both.Right.Prize")
	wantDropped[Loop](t, "Loop.Loop")
	wantDropped[struct{ n int }](t, "value.n")
	wantDropped[tree](t)
	wantDropped[list](t)
	wantDropped[any](t)
	wantDropped[*message](t, "message.hidden")

	wantDropped[event](t, "event.Name")
	wantDropped[struct {
		*sealed
		ID int
	}](t, "value.ID")
	wantDropped[struct{ At []struct{ event } }](t, "value.At.event.Name")
	wantDropped[date](t)
	wantDropped[ownEvent](t)
	wantDropped[box[int]](t)
	wantDropped[[]sealed](t)
	wantDropped[map[string]sealed](t, "sealed.text")
}

// wantAltered checks the start of the error, or that there is none.
func wantAltered[V any](t *testing.T, value V, want string) {
	t.Helper()
	err := For[V]().Altered(value, roundTrip(t, value))
	if (err == nil) != (want == "") || err != nil && !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	if err != nil && (strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "9007")) {
		t.Errorf("the error quotes data: %v", err)
	}
}

func TestAlterationsAreNamed(t *testing.T) {
	const large = int64(9007199254740993)
	wantAltered(t, map[string]any{"secret": large}, "value[key] is a number")
	wantAltered[any](t, &struct {
		Contact
		IDs []int64 `json:"ids"`
	}{IDs: []int64{1, large}}, "value.IDs[1] is a number")
	wantAltered[any](t, big.NewInt(large), "value is a number")
	wantAltered[any](t, json.RawMessage(`{"a":[9007199254740993]}`), "value[key][0] is a number")
	wantAltered[any](t, int64(1234567890123456800), "value is a number") // prints the same, but converts to another
	wantAltered[any](t, []byte("secret"), "value is a []byte")
	wantAltered[any](t, folded{"secret"}, "")
	wantAltered[any](t, &sealed{"secret\xff"}, "value is not valid UTF-8")
	wantAltered[any](t, map[folded]int{{"a"}: 1, {"A"}: 2}, "value has keys that collide")
	wantAltered(t, tree{Children: []*tree{{}, {Name: "secret\xff"}}}, "tree.Children[1].Name is not valid UTF-8")
	wantAltered(t, map[string]int{"secret\xff": 1}, "value has a key that is not valid UTF-8")
	wantAltered(t, map[folded]int{{"a"}: 1, {"A"}: 2}, "value has keys that collide")
	wantAltered(t, sealed{"secret\xff"}, "sealed.text is not valid UTF-8")
	wantAltered(t, document{Data: large}, "document.Data is a number")
	wantAltered(t, account{Extra: &Extra{}}, "account.Extra points to an empty value")
	type Counts struct {
		Views int `json:",omitempty"`
	}
	wantAltered(t, struct{ *Counts }{&Counts{}}, "value.Counts points to an empty value")
	wantAltered(t, new([]int), "value points to an empty value")
	wantAltered(t, Extra{Score: math.Copysign(0, -1)}, "Extra.Score comes back as another value")
	wantAltered(t, invoice{Total: money{0, "EUR"}, Rate: "1"}, "invoice.Total.Currency comes back as another value")
	wantAltered(t, time.Date(1880, 1, 1, 0, 0, 0, 0, time.FixedZone("LMT", 3208)), "Time comes back as another instant")

	deep := &tree{Name: "\xff"}
	for range 2000 {
		deep = &tree{Children: []*tree{deep}}
	}
	wantAltered(t, deep, "tree.Children[0].Children[0]")
}

func TestDocumentedLossesAreNoAlterations(t *testing.T) {
	now := time.Now().In(time.FixedZone("CET", 3600))
	wantAltered(t, account{audit: audit{ID: 1, Created: now, note: "\xff"}, Secret: []byte{1}, cache: &tree{}}, "")
	wantAltered(t, event{now, "\xff"}, "")
	wantAltered(t, map[time.Time]string{now: "a", time.Now().Add(time.Hour): "b"}, "")
	wantAltered(t, map[folded]int{{"A"}: 1}, "")
	wantAltered(t, json.RawMessage(`{"a": "<b>"}`), "")
	wantAltered(t, big.NewInt(math.MaxInt64), "")
	wantAltered(t, exactNumbers{int64(math.MaxInt64)}, "")
	wantAltered(t, []any{now, &now, (*int)(nil), []byte{}, [2]byte{1, 2}, time.Second, json.Number("1.10"), json.Number("1e30"),
		account{ID: math.MaxUint64}, map[int]int{1: 2}, netip.MustParseAddr("::1"), big.NewInt(7), sql.NullInt64{Int64: 1}}, "")

	cyclic := &document{Title: "lower"}
	cyclic.Parent = cyclic
	wantAltered(t, cyclic, "")
}

func wantNoCopy[V any](t *testing.T, value V) {
	t.Helper()
	if copied, _, ok := For[V]().Copy(value, 16<<20); ok || !reflect.ValueOf(&copied).Elem().IsZero() {
		t.Errorf("%T was copied", value)
	}
}

func TestCopyLeavesTheUncertainToTheCodec(t *testing.T) {
	type timePointer *time.Time
	cyclic := &tree{}
	cyclic.Children = []*tree{cyclic, cyclic}
	wantNoCopy(t, cyclic)
	wantNoCopy(t, event{})
	wantNoCopy(t, []sealed{{}})
	wantNoCopy(t, document{})
	wantNoCopy(t, map[folded]int{{}: 1})
	wantNoCopy(t, map[bool]int(nil))
	wantNoCopy(t, struct{ C chan int }{})
	wantNoCopy(t, complex(1, 1))
	wantNoCopy(t, timePointer(new(time.Time)))
	wantNoCopy(t, struct{ *money }{&money{}})
	wantNoCopy(t, make([]byte, 13<<20))
}

func TestCopyKeepsTheLocalZone(t *testing.T) {
	defer func(zone *time.Location) { time.Local = zone }(time.Local)
	time.Local = time.FixedZone("CET", 3600)
	times := []time.Time{time.Now(), time.Now().In(time.FixedZone("WAT", 3600)), time.Now().UTC()}
	if copied, _, ok := For[[]time.Time]().Copy(times, 1000); !ok || !slices.Equal(copied, roundTrip(t, times)) {
		t.Errorf("copied %v, %v", copied, ok)
	}
}

type small struct {
	ID, Stock int64
	Price     int32
	Name      string
}

func TestSmallValuesAllocateOnlyTheirStrings(t *testing.T) {
	plan, numbers := For[small](), For[[4]float64]()
	value := small{1, 2, 3, "a product's name"}
	for name, c := range map[string]struct {
		run  func()
		want float64
	}{
		"Copy":      {func() { plan.Copy(value, 1000) }, 1},
		"HeapBytes": {func() { plan.HeapBytes(value) }, 0},
		"Altered":   {func() { _ = numbers.Altered([4]float64{}, [4]float64{}) }, 0},
	} {
		if got := testing.AllocsPerRun(100, c.run); got != c.want {
			t.Errorf("%s allocates %v times, want %v", name, got, c.want)
		}
	}
}

func benchmarkValue[V any](b *testing.B, name string, value V) {
	plan, decoded := For[V](), roundTrip(b, value)
	run := func(operation string, f func()) {
		b.Run(name+"/"+operation, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				f()
			}
		})
	}
	run("JSON", func() { roundTrip(b, value) })
	if _, _, ok := plan.Copy(value, 16<<20); ok {
		run("Copy", func() { plan.Copy(value, 16<<20) })
	}
	run("HeapBytes", func() { plan.HeapBytes(value) })
	run("Altered", func() { _ = plan.Altered(value, decoded) })
}

func BenchmarkValues(b *testing.B) {
	value := small{1, 2, 3, "a product's name"}
	benchmarkValue(b, "small", value)
	benchmarkValue(b, "list", slices.Repeat([]small{value}, 100))
	benchmarkValue(b, "object", map[string]any{"id": 1, "name": "a name", "tags": []any{"a", "b"}, "size": map[string]any{"w": 1.5}})
}
