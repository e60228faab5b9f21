package tiered

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/tiercache/tiercache/internal/valuetype"
)

// SchemaOf returns a value for Config.Schema that changes when V's encoded shape
// does: when a field, at any depth, is added, removed, renamed or given another
// type. It is the same from build to build, and when fields are reordered or
// plain types renamed.
//
// It cannot see what an interface holds, what a Marshal method writes, or that a
// field has a new meaning. Append a version of your own for such changes.
func SchemaOf[V any]() string {
	sum := sha256.Sum256([]byte(valuetype.Shape[V]()))
	return "shape1-" + hex.EncodeToString(sum[:8])
}
