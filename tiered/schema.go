package tiered

import (
	"reflect"

	"github.com/tiercache/tiercache/internal/schema"
)

// SchemaOf returns a value for Config.Schema that changes with the fields that JSON writes of V. A cache adds its
// type's shape to the schema by itself, so a new one needs none. Taking it out of a Schema makes misses of the entries.
func SchemaOf[V any]() string { return schema.FirstShape(reflect.TypeFor[V]()) }
