package tiered

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
)

// MaxDependencies is how many keys and tags a value can depend on one by one. A value that
// is built from more depends on every key of the caches that were read, and on every tag.
const MaxDependencies = 1 << 14

// notes are what a loader, or the function of an Update, has read through its context.
type notes struct {
	sources *sources // of its group; what it reads in other groups makes no dependency
	gaps    uint64   // sources.gaps when it began
	began   tags.Sequence

	mu   sync.Mutex // guards read
	read *reads     // nil until there is one, as for most loads
}

type reads struct {
	basis  entry.Basis // its tags are not sorted, and may repeat
	coarse bool        // there were too many tags to keep
	// ownWrites has when the loader itself last wrote each key. Were those writes to count against its result, a loader
	// that stores rows in a cache and reads them back would never be cached.
	ownWrites map[tags.Hash]tags.Sequence
	// What is built on a stand-in is a stand-in, and is never stored as fresh.
	// A fallback is worse than a stale value, and a routine renewal is the least bad.
	worst      error
	onFallback bool
}

func (n *notes) begin(s *sources) { n.sources, n.gaps, n.began = s, s.gaps.Load(), s.table.Now() }

// within returns n if it takes note of the reads in the group with these sources, and else nil. n may be nil.
func (n *notes) within(s *sources) *notes {
	if n == nil || n.sources != s {
		return nil
	}
	return n
}

func (n *notes) readsLocked() *reads {
	if n.read == nil {
		n.read = new(reads)
	}
	return n.read
}

// depend notes a read of a source's key, and what the entry that answered it passes on.
func (n *notes) depend(cache string, key tags.Hash, inherited entry.Basis) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.readsLocked()
	b := &r.basis
	b.Ends, b.Settles = entry.Sooner(b.Ends, inherited.Ends), entry.Sooner(b.Settles, inherited.Settles)
	r.addCache(cache)
	for _, cache := range inherited.Caches {
		r.addCache(cache)
	}
	if r.coarse {
		return
	}
	if b.Tags = append(append(b.Tags, key), inherited.Tags...); len(b.Tags) > 2*MaxDependencies {
		r.compact()
	}
}

func (r *reads) addCache(cache string) {
	if !slices.Contains(r.basis.Caches, cache) {
		r.basis.Caches = append(r.basis.Caches, cache)
	}
}

func (r *reads) compact() {
	if r.basis.Tags = tags.Sorted(r.basis.Tags); len(r.basis.Tags) > MaxDependencies {
		r.basis.Tags, r.coarse = nil, true
	}
}

// basis returns what the result takes on from the reads so far.
func (n *notes) basis() entry.Basis {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.read
	if r == nil || !r.basis.Derived() {
		return entry.Basis{}
	}
	r.compact()
	b := r.basis
	hashes := append(make([]tags.Hash, 0, len(b.Tags)+len(b.Caches)), b.Tags...)
	for _, cache := range b.Caches {
		source := n.sources.use(cache)
		if hashes = append(hashes, source.cleared); r.coarse {
			hashes = append(hashes, source.anyKey, tags.Any) // the sources' own tags were dropped too
		}
	}
	b.Caches, b.Tags = slices.Clone(b.Caches), tags.Sorted(hashes)
	return b
}

// lastOwnWrite returns when the loader last wrote the key that has this tag, or else when it began.
func (n *notes) lastOwnWrite(key tags.Hash) tags.Sequence {
	n.mu.Lock()
	defer n.mu.Unlock()
	return max(n.began, n.readsLocked().ownWrites[key])
}

// wrote notes a write by the loader, of a key that nobody else has written since lastOwnWrite.
func (n *notes) wrote(key tags.Hash, at tags.Sequence) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.readsLocked()
	if r.ownWrites == nil {
		r.ownWrites = map[tags.Hash]tags.Sequence{}
	}
	if len(r.ownWrites) < MaxDependencies {
		r.ownWrites[key] = at
	}
}

// forgiveOwnWrites takes the tags of the result, which may be nil.
func (n *notes) forgiveOwnWrites(set *tags.Set) {
	if set == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.read != nil && n.read.ownWrites != nil {
		n.sources.table.Forgive(set, n.read.ownWrites)
	}
}

// derived reports whether any cache of the group has been read.
func (n *notes) derived() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.read != nil && n.read.basis.Derived()
}

// spansGap reports whether the group has learnt, since the notes began, that it may have missed writes. What was read may then be old.
func (n *notes) spansGap() bool { return n.gaps%2 == 1 || n.sources.gaps.Load() != n.gaps }

// standIn notes that a read was answered with a stale value or a fallback. n may be nil.
func (n *notes) standIn(cache string, tier Tier, cause error) {
	if n == nil {
		return
	}
	kind := errBuiltOnStale
	if tier == TierFallback {
		kind = errBuiltOnFallback
	}
	cause = fmt.Errorf("%w of cache %s: %w", kind, cache, cause)
	onFallback, routine := errors.Is(cause, errBuiltOnFallback), errors.Is(cause, errRenewing)
	n.mu.Lock()
	defer n.mu.Unlock()
	if r := n.readsLocked(); r.worst == nil || onFallback || !routine && !r.onFallback {
		r.worst, r.onFallback = cause, onFallback
	}
}

// standInCause returns why the result is only a stand-in, if it is. n may be nil.
func (n *notes) standInCause() error {
	if n == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.read == nil {
		return nil
	}
	return n.read.worst
}
