package l1

import (
	"strings"
	"sync/atomic"
	"unsafe"
)

const (
	admittedSerial = 0
	// askedOnce is the frequency of a key that has neither been hit nor been in the cache before.
	askedOnce = 1
	// maxText is the longest string key whose bytes are kept in its node.
	maxText = 64
)

// node is all that the cache allocates for a key. A write replaces it whole.
type node[K comparable, V any] struct {
	key       K
	reported  atomic.Uint32 // how much of policy.reportQuota its hits have used
	frequency atomic.Uint32 // recent reads, estimated
	weight    weight
	serial    atomic.Uint32 // of its ticket in the window, or admittedSerial; it changes under its shard's lock
	entry     Entry[V]
}

func (n *node[K, V]) admitted() bool { return n.serial.Load() == admittedSerial }

func (n *node[K, V]) cost() cost { return n.weight.cost() }

// textBytes are multiples of a node's alignment, so that nothing lies between them and the node.
type textBytes interface {
	[16]byte | [32]byte | [48]byte | [maxText]byte
}

// textNode is a node with the bytes of its string key just before it. A hit
// has to compare those, and would otherwise wait for one more read of memory.
type textNode[K comparable, V any, Text textBytes] struct {
	text Text
	node node[K, V]
}

func newTextNode[K comparable, V any, Text textBytes](key string) *node[K, V] {
	t := new(textNode[K, V, Text])
	text := unsafe.Slice((*byte)(unsafe.Pointer(&t.text)), len(t.text))
	text = text[len(text)-len(key):]
	copy(text, key)
	*textOf(&t.node.key) = unsafe.String(&text[0], len(text))
	return &t.node
}

// inNode reports whether the key's node is part of a textNode.
func (t *table[K, V]) inNode(key K) bool {
	return unsafe.Sizeof(key) == unsafe.Sizeof("") && t.text && uint(len(*textOf(&key))-1) < maxText
}

func (t *table[K, V]) newNode(key K) *node[K, V] {
	if !t.inNode(key) {
		return &node[K, V]{key: key}
	}
	switch text := *textOf(&key); {
	case len(text) <= 16:
		return newTextNode[K, V, [16]byte](text)
	case len(text) <= 32:
		return newTextNode[K, V, [32]byte](text)
	case len(text) <= 48:
		return newTextNode[K, V, [48]byte](text)
	default:
		return newTextNode[K, V, [maxText]byte](text)
	}
}

// hasText compares the node's key with one for which inNode is true. It finds the
// bytes by the node's address, so that the processor can fetch them together with the node.
func (n *node[K, V]) hasText(text string) bool {
	return len(*textOf(&n.key)) == len(text) && unsafe.String((*byte)(unsafe.Add(unsafe.Pointer(n), -len(text))), len(text)) == text
}

// detached returns a node's key for a caller to keep, which must not keep the node and its value alive.
func (t *table[K, V]) detached(key K) K {
	if t.text {
		*textOf(&key) = strings.Clone(*textOf(&key))
	}
	return key
}

// textOf is only for a key whose underlying type is string.
func textOf[K comparable](key *K) *string { return (*string)(unsafe.Pointer(key)) }
