package tiered_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func ExampleSchemaOf() {
	type User struct{ Name string }
	type UserWithPlan struct{ Name, Plan string }

	config := tiered.Config[int64, User]{
		Name:   "users",
		Schema: tiered.SchemaOf[User](),
	}
	fmt.Println(config.Schema == tiered.SchemaOf[UserWithPlan]())
	// Output: false
}

// A release that changed these would empty every cache that uses SchemaOf.
func TestSchemaOfGolden(t *testing.T) {
	type category struct {
		Name    string `json:"name"`
		Parent  *category
		Changed time.Time
	}
	if got := tiered.SchemaOf[string](); got != "shape1-473287f8298dba71" {
		t.Errorf("string: %s", got)
	}
	if got := tiered.SchemaOf[category](); got != "shape1-539a51af0def3f4b" {
		t.Errorf("category: %s", got)
	}
}

func TestSchemaOfFollowsTheEncodedShape(t *testing.T) {
	type line struct{ Count int32 }
	type order struct {
		ID    int64
		Lines map[string][]line
	}
	type orderID int64
	type header struct{ ID orderID }

	same := map[string]string{
		"fields reordered, types renamed": tiered.SchemaOf[struct {
			Lines map[string][]struct{ Count int32 }
			ID    orderID
		}](),
		"a field moved to an embedded struct": tiered.SchemaOf[struct {
			header
			Lines map[string][]line
		}](),
		"what is not encoded": tiered.SchemaOf[struct {
			Key    int64 `json:"ID,omitempty" db:"id"`
			Lines  map[string][]line
			Secret string `json:"-"`
			hidden int
		}](),
	}
	for change, schema := range same {
		if schema != tiered.SchemaOf[order]() {
			t.Errorf("%s: the schema changed", change)
		}
	}

	type orderOf[ID, Line any] struct {
		ID    ID
		Lines map[string][]Line
	}
	seen := map[string]string{tiered.SchemaOf[order](): "the original"}
	for change, schema := range map[string]string{
		"a field retyped":        tiered.SchemaOf[orderOf[string, line]](),
		"a field made optional":  tiered.SchemaOf[orderOf[*int64, line]](),
		"a type with methods":    tiered.SchemaOf[orderOf[time.Time, line]](),
		"a nested field added":   tiered.SchemaOf[orderOf[int64, struct{ Count, Price int32 }]](),
		"a nested field removed": tiered.SchemaOf[orderOf[int64, struct{}]](),
		"a nested field renamed": tiered.SchemaOf[orderOf[int64, struct{ Amount int32 }]](),
		"a nested field widened": tiered.SchemaOf[orderOf[int64, struct{ Count int64 }]](),
		"a nested field tagged": tiered.SchemaOf[orderOf[int64, struct {
			Count int32 `json:"count"`
		}]](),
	} {
		if other, ok := seen[schema]; ok {
			t.Errorf("%s has the schema of %s", change, other)
		}
		seen[schema] = change
	}
}
