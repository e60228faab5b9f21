package valuetype

import (
	"container/ring"
	"context"
	"crypto/elliptic"
	"database/sql"
	"io"
	"math/big"
	"net/http"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// colour is compared by the identity of its pointer.
type colour struct{ definition *small }

func (c colour) String() string { return c.definition.Name }

type guardedCounts struct {
	Tenant string
	mu     sync.Mutex
	counts map[string]int
}

func TestCopyRefersToWhatBelongsToTheProgram(t *testing.T) {
	type row struct {
		Err       error
		Held      any
		Zone      *time.Location
		Type      reflect.Type
		Context   context.Context
		Counts    *guardedCounts
		Hits      *atomic.Int64
		Transport *http.Transport
		Timer     *time.Timer
		Curve     elliptic.Curve
		Nested    *struct{ Counts guardedCounts }
		Colour    colour
		Addr      netip.Addr
	}
	original := &row{
		io.EOF, io.ErrClosedPipe, time.FixedZone("CET", 3600), reflect.TypeFor[int](), t.Context(),
		&guardedCounts{counts: map[string]int{}}, new(atomic.Int64), new(http.Transport), time.NewTimer(time.Hour), elliptic.P256(),
		new(struct{ Counts guardedCounts }), colour{&small{}}, netip.IPv6Loopback(),
	}
	original.Counts.mu.Lock()
	defer original.Counts.mu.Unlock()
	plan := For[*row]()
	if copied := plan.Copy(plan.Keep(original)); copied == original || *copied != *original {
		t.Errorf("got %+v of %+v", copied, original)
	}
}

// rowWith is a row that has a part of the given type beside its data.
type rowWith[Part any] struct {
	Name string
	part Part //nolint:unused // only its type matters
}

type (
	lockable  struct{ mu sync.Mutex } //nolint:unused // only its type matters
	announced struct {
		Name    string
		Updates chan string
	}
	worker struct {
		Name string
		jobs chan string
	}
	subscription struct {
		Events chan string
		once   sync.Once
	}
)

func (a *announced) String() string { return a.Name }
func (w *worker) Stop()             { close(w.jobs) }
func (s *subscription) Close()      { s.once.Do(func() { close(s.Events) }) }

func isCopied[T any]() bool {
	original := new(T)
	return For[*T]().Copy(original) != original
}

func TestRowIsNotTakenForALiveObject(t *testing.T) {
	for name, copied := range map[string]bool{
		"a lazy text": isCopied[rowWith[struct {
			once sync.Once
			text string
		}]](),
		"a counter":           isCopied[rowWith[struct{ n atomic.Int64 }]](),
		"an atomic pointer":   isCopied[rowWith[atomic.Pointer[string]]](),
		"a pointer to a lock": isCopied[rowWith[*sync.Mutex]](),
		"an embedded lock": isCopied[struct {
			lockable
			Roles []string
		}](),
		"a lock and plain data": isCopied[struct {
			Name  string
			mu    sync.Mutex
			once  sync.Once
			alias sql.NullString
			seen  sql.NullTime
		}](),
		"a lock and an exported big number": isCopied[struct {
			mu      sync.Mutex
			Balance big.Int
		}](),
		"an exported channel": isCopied[announced](),
		"a wrapper around it": isCopied[struct{ row rowWith[atomic.Int64] }](),
	} {
		if !copied {
			t.Errorf("a row with %s is shared", name)
		}
	}
}

func TestLiveObjectIsNotTakenForARow(t *testing.T) {
	for name, copied := range map[string]bool{
		"a counter":         isCopied[struct{ inner struct{ n atomic.Int64 } }](),
		"a ticker":          isCopied[time.Ticker](),
		"a pool":            isCopied[sql.DB](),
		"a server":          isCopied[http.Server](),
		"a worker":          isCopied[worker](),
		"a sync.Map":        isCopied[rowWith[sync.Map]](),
		"a subscription":    isCopied[subscription](),
		"a table of shards": isCopied[rowWith[[4]guardedCounts]](),
		"maps behind a lock": isCopied[rowWith[struct {
			mu     sync.Mutex
			shards [4]map[string]int
		}]](),
		"an atomic pointer behind a lock": isCopied[rowWith[struct {
			mu      sync.Mutex
			current atomic.Pointer[string]
		}]](),
		"a map behind an embedded lock": isCopied[struct {
			Name string
			lockable
			state struct{ counts map[string]int }
		}](),
	} {
		if copied {
			t.Errorf("%s is copied", name)
		}
	}
}

func TestKeptValueHasFreeLocks(t *testing.T) {
	type row struct {
		sync.RWMutex
		Roles  []string
		Loaded sync.Once
		Format func() string
	}
	original := &row{Roles: []string{"reader"}}
	original.Lock()
	defer original.Unlock()
	plan := For[*row]()
	if kept := plan.Keep(original); !kept.TryLock() || &kept.Roles[0] == &original.Roles[0] || plan.Difference(kept, original) != "" {
		t.Errorf("the copy is locked, shares its roles, or differs: %v", kept.Roles)
	}
}

func TestCopyOfABigIntCanBeChanged(t *testing.T) {
	original := big.NewInt(7)
	copied := For[*big.Int]().Copy(original)
	if copied.Sub(copied, big.NewInt(2)); original.Int64() != 7 {
		t.Errorf("the original has become %v", original)
	}
}

func TestCopiesDoNotAppendToOneArray(t *testing.T) {
	plan := For[[]int]()
	for _, kept := range [][]int{make([]int, 0, 4), make([]int, 1, 4)} {
		first := append(plan.Copy(kept), 1)
		if second := append(plan.Copy(kept), 2); first[len(kept)] != 1 || second[len(kept)] != 2 {
			t.Errorf("got %v and %v", first, second)
		}
	}
	if plan.Copy(nil) != nil || plan.Copy([]int{}) == nil {
		t.Error("nil and empty are confused")
	}
}

func TestCopyKeepsCycles(t *testing.T) {
	type family struct {
		Parent   *family
		Children []*family
	}
	root := new(family)
	root.Children = []*family{{Parent: root}, {Parent: root}}
	plan := For[*family]()
	copied := plan.Copy(root)
	if copied == root || copied.Children[1].Parent != copied || plan.Difference(root, copied) != "" {
		t.Errorf("the copy's children do not lead back to it")
	}
	if copied.Children[1].Parent = nil; plan.Difference(root, copied) != "family.Children[].Parent" {
		t.Errorf("the difference is at %q", plan.Difference(root, copied))
	}

	object := map[string]any{}
	object["self"] = object
	again := For[map[string]any]().Copy(object)
	if again["new"] = 1; len(again["self"].(map[string]any)) != 2 || len(object) != 1 {
		t.Error("the copy of a map does not hold itself")
	}
}

func TestDeepValueIsCopiedAndMeasuredWhole(t *testing.T) {
	const depth = 50_000
	var nested any = []int{1}
	for i := range depth {
		nested = []any{[]any{nested}, map[int]any{0: nested}, struct{ Next, _ any }{Next: nested}}[i%3]
	}
	innermost := func(value any) []int {
		for {
			switch v := value.(type) {
			case []any:
				value = v[0]
			case map[int]any:
				value = v[0]
			case struct{ Next, _ any }:
				value = v.Next
			default:
				return v.([]int)
			}
		}
	}
	plan := For[any]()
	if innermost(plan.Copy(nested))[0]++; innermost(nested)[0] != 1 {
		t.Error("the copy shares its innermost part")
	}
	if bytes := plan.HeapBytes(nested); bytes < 32*depth {
		t.Errorf("it holds %d bytes", bytes)
	}
}

func TestValueWithNothingToCopyAllocatesNothing(t *testing.T) {
	type flat struct {
		ID    int
		Since time.Time
		Addr  netip.Addr
	}
	plan, value := For[flat](), flat{1, time.Now(), netip.IPv6Loopback()}
	if allocations := testing.AllocsPerRun(10, func() { plan.KeepMeasured(value) }); plan.Mutable() || allocations != 0 {
		t.Errorf("mutable: %t; %v allocations", plan.Mutable(), allocations)
	}
}

// ringHolder is sealed, so its copies share its ring and are charged for it.
type ringHolder struct{ first *ring.Ring }

func (ringHolder) MarshalText() ([]byte, error) { return []byte("a ring"), nil }

func TestKeepMeasuredEndsOnCycles(t *testing.T) {
	self := &tree{}
	self.Children = []*tree{self}
	plan := For[any]()
	for _, value := range []any{self, ringHolder{ring.New(100)}, []any{ringHolder{ring.New(1)}, &tree{Name: "leaf"}}} {
		if kept, bytes := plan.KeepMeasured(value); bytes != plan.HeapBytes(kept) || bytes == 0 {
			t.Errorf("%T: %d bytes, and %d when measured apart", value, bytes, plan.HeapBytes(kept))
		}
	}
}

// forest has one slice in an unexported field, whose pointers are not followed, and in an exported one.
type forest struct {
	first []*tree
	Trees []*tree
}

func (f forest) First() *tree { return f.first[0] }

func TestExportedFieldIsCopiedThoughAnUnexportedOneSharesIt(t *testing.T) {
	trees := []*tree{{Name: "oak"}}
	if copied := For[forest]().Copy(forest{trees, trees}); copied.Trees[0] == trees[0] || copied.First() != trees[0] {
		t.Error("the two fields were copied alike")
	}
}
