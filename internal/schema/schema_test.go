package schema

import (
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
)

// A change to these makes a miss of every entry.
func TestShapeGolden(t *testing.T) {
	type (
		lists []lists
		row   struct {
			sync.Mutex
			ID      uuid.UUID `json:"id" db:"id"`
			Created time.Time
			Parent  *row
			Lists   lists
			extra   map[string]any //nolint:unused // only its declaration is read
		}
	)
	const shape = `{ID false "json:\"id\" db:\"id\"" uuid.UUID=[16]uint8;Created false "" time.Time;Parent false "" *#0;` +
		`Lists false "" []#1;extra false "" map[string]interface;}`
	if got := Shape(reflect.TypeFor[row]()); got != shape {
		t.Errorf("got  %s\nwant %s", got, shape)
	}
	if got := Of(reflect.TypeFor[string](), "2"); got != (Hashes{Current: 0xbac4ab7b8b67e853, First: 0xaf63af4c8601a015}) {
		t.Errorf("got %#v", got)
	}
}
