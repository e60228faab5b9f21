package valuetype

import (
	"reflect"
	"slices"
	"strings"
)

// DroppedFields returns the paths, such as "User.Address.zip", of the fields
// that encoding/json leaves out. A struct that V holds in several places is
// reported at the first. The contents of interfaces are not known.
func (t *Type[V]) DroppedFields() []string { return jsonFormat.droppedFields(t.root) }

// DroppedByCBOR is [Type.DroppedFields] for CBOR, which has other tags and methods.
func DroppedByCBOR[V any]() []string {
	return cborFormat.droppedFields(cborFormat.compile(reflect.TypeFor[V]()))
}

func (f *format) droppedFields(root *node) []string {
	type visit struct {
		*node
		addressable bool
	}
	var paths []string
	seen := map[visit]bool{}
	var walk func(n *node, path string, addressable bool)
	walk = func(n *node, path string, addressable bool) {
		ownMethods := n.marshals && !n.oneWay && !n.promoted && (addressable || f.marshalsValue(n.typ))
		at := visit{n, addressable}
		if seen[at] || ownMethods {
			return
		}
		seen[at] = true
		if n.elem != nil {
			walk(n.elem, path, n.kind != reflect.Map && (addressable || n.kind != reflect.Array))
		}
		for _, f := range n.fields {
			switch fieldPath := path + "." + f.decl.Name; {
			case isBookkeeping(n.typ, f.decl):
			case f.dropped:
				paths = append(paths, fieldPath)
			default:
				walk(f.node, fieldPath, addressable)
			}
		}
	}
	walk(root, root.label(), true)
	return paths
}

// label starts a path: the name of the first named type in n, without type arguments.
func (n *node) label() string {
	for ; n != nil; n = n.elem {
		if n.typ.PkgPath() != "" {
			name, _, _ := strings.Cut(n.typ.Name(), "[")
			return name
		}
	}
	return "value"
}

var (
	protoMessage = reflect.TypeFor[interface{ ProtoMessage() }]()
	protoFields  = []string{"state", "sizeCache", "unknownFields", "extensionFields", "weakFields"}
)

// isBookkeeping reports whether a field holds none of its owner's data.
func isBookkeeping(owner reflect.Type, f reflect.StructField) bool {
	return f.Name == "_" || f.Type.Size() == 0 || isLock(f.Type) ||
		has(owner, protoMessage) && (slices.Contains(protoFields, f.Name) || strings.HasPrefix(f.Name, "XXX_"))
}
