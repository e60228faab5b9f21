// Package tally counts events cheaply enough to leave statistics on.
package tally

import (
	"sync/atomic"
	"unsafe"
)

const (
	stripeBits = 7
	// golden spreads consecutive numbers evenly over the high bits.
	golden = 0x9E3779B97F4A7C15
)

// Striped is a counter that many cores can raise without sharing a cache line.
type Striped struct {
	stripes [1 << stripeBits]struct {
		n atomic.Uint64
		_ [56]byte
	}
}

// SampleRate is how many calls of Inc there are for each one that reports true.
const SampleRate = 64

// Inc adds one. It reports true for an evenly spread sample of the calls.
func (s *Striped) Inc() (sampled bool) {
	// A stack address tells goroutines apart and costs nothing to read.
	var onStack byte
	goroutine := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11
	n := s.stripes[goroutine*golden>>(64-stripeBits)].n.Add(1)
	return n*golden < 1<<64/SampleRate
}

// Load returns the total.
func (s *Striped) Load() (total uint64) {
	for i := range s.stripes {
		total += s.stripes[i].n.Load()
	}
	return total
}
