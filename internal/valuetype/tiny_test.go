//go:build !race

package valuetype

import (
	"strings"
	"testing"
)

// The race detector stops the allocator from packing tiny objects together.
func TestHeapBytesOfTinyStrings(t *testing.T) {
	wantTrueHeap(t, "words", strings.Fields("the quick brown fox jumps over the lazy dog"))
}
