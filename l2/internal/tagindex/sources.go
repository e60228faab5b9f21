package tagindex

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Noting a write in the index costs Redis about as much as the write. So it notes only those of
// sources, the caches that some loader has read, and each only from the generation at which it became one.

// unknown is the generation at which a cache that is no source became one.
const unknown = math.MaxUint64

var addSourcesScript = changelog.Script(transport.Lua(lua, "note", "sources", "add_sources"))

// parseSources reads the shared state's field sources1.
func parseSources(field string) map[string]uint64 {
	sources := map[string]uint64{}
	for word := range strings.FieldsSeq(field) {
		if cache, digits, _ := strings.Cut(word, "="); transport.Number(digits) != 0 {
			sources[cache] = transport.Number(digits)
		}
	}
	return sources
}

// notedSince returns the generation from which Redis has noted the writes of all these caches.
func (x *Index) notedSince(caches []string) (since uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, cache := range caches {
		generation, ok := x.sources[cache]
		if !ok {
			return unknown
		}
		since = max(since, generation)
	}
	return since
}

// sourceFloor returns the generation below which an entry that was built from these caches does not hold.
func (x *Index) sourceFloor(caches []string) (floor uint64) {
	for _, cache := range caches {
		floor = max(floor, x.log.Floor(cache)())
	}
	return max(floor, x.notedSince(caches))
}

// learnSources fetches the list of sources if an entry has one that is news here.
func (x *Index) learnSources(ctx context.Context, attempt *wire.Attempt, entries []wire.Tagged) {
	if !attempt.TimedOut && slices.ContainsFunc(entries, func(e wire.Tagged) bool { return x.notedSince(e.Sources) == unknown }) {
		attempt.TimedOut = x.log.Sync(ctx) != nil && ctx.Err() == nil
	}
}

// AppliedFor returns a generation, at most limit, up to which L1 has been told of every invalidation of a tag, and every write of the caches.
// It first makes sources of those that are none, and waits for that for one Timeout. It returns 0 if there is no such generation.
func (x *Index) AppliedFor(attempt *wire.Attempt, caches []string, limit uint64) uint64 {
	if x.notedSince(caches) == unknown && !attempt.TimedOut && x.t.Up() {
		x.addSources(attempt, caches)
	}
	generation := min(x.complete(), limit)
	if generation < x.notedSince(caches) || x.log.Recovering.Load() {
		return 0
	}
	return generation
}

func (x *Index) addSources(attempt *wire.Attempt, caches []string) {
	ctx, cancel := context.WithTimeout(x.t.Life, x.t.Config.Timeout)
	defer cancel()
	args := make([]any, len(caches))
	for i, cache := range caches {
		args[i] = cache
	}
	add := x.log.Command(addSourcesScript, changelog.Expected{}, nil, args...)
	if x.t.Send(ctx, attempt, transport.Request{Commands: []transport.Command{add}}).First() != nil || add.Err() != nil || add.Val() == "" {
		return
	}
	defer x.log.Hurry()()
	// The list counts only once a heartbeat has brought it, since that also checks that Redis has lost nothing.
	for progress := x.progress.Next(); x.complete() < x.notedSince(caches) && wait.Until(ctx, progress); {
		progress = x.progress.Next()
	}
}

// BeginWrite is called before this instance writes a key. Redis gives the write its generation before the writer changes L1,
// so until EndWrite is called with the result, no generation from now on counts as applied.
func (x *Index) BeginWrite() (began uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.writing[x.applied]++
	return x.applied
}

// EndWrite undoes BeginWrite.
func (x *Index) EndWrite(began uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.writing[began]--; x.writing[began] == 0 {
		delete(x.writing, began)
		x.progress.Notify()
	}
}

// complete is the applied generation, held back for the writes under way.
func (x *Index) complete() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	generation := x.applied
	for began := range x.writing {
		generation = min(generation, began)
	}
	return generation
}

// Noting returns the function that notes a write of a key, or nil if its cache is no source. Call it before L1 hears of the write.
func (x *Index) Noting(r changelog.Record) (note func()) {
	if r.Generation == 0 {
		return nil
	}
	key, anyKey := tags.OfKey(r.Cache(), r.Key()), tags.OfAnyKey(r.Cache())
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.noteLocked(r.Generation, key, anyKey)
	}
}
