package tiered

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
)

// loadContext is the context of one call of the user's loader. The reads that
// the loader makes with it find the load here, whichever group they go to.
type loadContext struct {
	parent   context.Context
	shared   bool // it goes on when parent ends
	began    time.Time
	deadline time.Time

	group  *lifetime
	permit *guard.Permit
	outer  *loadContext // of the loader that has caused this load
	cache  string
	key    *string // nil for several keys

	scope           scope
	notes           notes
	recentlyWritten bool
	uncached        bool   // it is for a read past MaxLag, so its own reads must load too
	checkedHits     uint64 // as in its request

	mu    sync.Mutex      // guards the rest
	timed context.Context // made on first use, since it costs more than the rest of a miss's bookkeeping
	stop  context.CancelFunc
	ended bool
	waits map[*atomic.Pointer[loadContext]]int // the calls that the loader is waiting for, by their loads
}

type loadKey struct{}

// loadOf returns nil unless ctx comes from a loader that is still running.
func loadOf(ctx context.Context) *loadContext {
	load, _ := ctx.Value(loadKey{}).(*loadContext)
	return load.ifRunning()
}

// loaderNotes returns nil unless ctx comes from a loader that is still running.
func loaderNotes(ctx context.Context) *notes {
	if scoped(ctx) {
		if load := loadOf(ctx); load != nil {
			return &load.notes
		}
	}
	return nil
}

func (l *loadContext) Deadline() (time.Time, bool) { return l.context().Deadline() }
func (l *loadContext) Done() <-chan struct{}       { return l.context().Done() }
func (l *loadContext) Err() error                  { return l.context().Err() }

func (l *loadContext) Value(key any) any {
	switch key {
	case loadKey{}:
		return l
	case scopeKey{}:
		return &l.scope
	}
	return l.context().Value(key)
}

func (l *loadContext) context() context.Context {
	l.mu.Lock()
	timed := l.timed
	l.mu.Unlock()
	if timed != nil {
		return timed
	}
	parent := l.parent
	if l.shared {
		parent = context.WithoutCancel(parent)
	}
	return l.keep(context.WithDeadline(parent, l.deadline))
}

// keep makes timed the load's context, unless another goroutine came first, and returns the one that is.
func (l *loadContext) keep(timed context.Context, stop context.CancelFunc) context.Context {
	l.mu.Lock()
	first, ended := l.timed == nil, l.ended
	if first {
		l.timed, l.stop = timed, stop
	}
	timed = l.timed
	l.mu.Unlock()
	if !first || ended {
		stop()
	}
	return timed
}

func (l *loadContext) cancel() {
	l.mu.Lock()
	stop := l.stop
	l.ended = true
	l.mu.Unlock()
	if stop != nil {
		stop()
	}
}

func (l *loadContext) ifRunning() *loadContext {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return nil
	}
	return l
}

// permitIn returns the permit of the nearest load of this group, from l outwards. l may be nil.
func (l *loadContext) permitIn(group *lifetime) *guard.Permit {
	for ; l != nil; l = l.outer.ifRunning() {
		if l.group == group {
			return l.permit
		}
	}
	return nil
}

// descendsFrom reports whether l, or a load that has caused it, is of the given cache.
func (l *loadContext) descendsFrom(group *lifetime, cache string) bool {
	for ; l != nil; l = l.outer.ifRunning() {
		if l.group == group && l.cache == cache {
			return true
		}
	}
	return false
}

// cycleTo returns ErrCycle if l, or a load that has caused it, is loading just this key. l may be nil.
func (l *loadContext) cycleTo(group *lifetime, cache, key string) error {
	var path []string
	for ; l != nil; l = l.outer.ifRunning() {
		if l.key == nil {
			path = append(path, "a batch of "+l.cache)
			continue
		}
		path = append(path, fmt.Sprintf("%s %.100q", l.cache, *l.key))
		if l.group == group && l.cache == cache && *l.key == key {
			slices.Reverse(path)
			return fmt.Errorf("%w: %s needs %s", ErrCycle, strings.Join(path, " needs "), path[0])
		}
	}
	return nil
}

// beginWait notes that l's loader waits for a call. It reports false if that would deadlock, because the
// call's load waits for l, directly or through others. The wait is noted before the search, so of two
// loads that close a cycle at once, at least one finds it. Call endWait whatever it reports.
func (l *loadContext) beginWait(call *atomic.Pointer[loadContext]) bool {
	l.addWait(call, 1)
	seen := map[*loadContext]bool{nil: true}
	for next := []*loadContext{call.Load()}; len(next) > 0; next = next[1:] {
		if other := next[0]; other == l {
			return false
		} else if !seen[other] {
			seen[other] = true
			next = other.appendAwaited(next)
		}
	}
	return true
}

func (l *loadContext) endWait(call *atomic.Pointer[loadContext]) { l.addWait(call, -1) }

func (l *loadContext) addWait(call *atomic.Pointer[loadContext], n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waits == nil {
		l.waits = map[*atomic.Pointer[loadContext]]int{}
	}
	if l.waits[call] += n; l.waits[call] == 0 {
		delete(l.waits, call)
	}
}

func (l *loadContext) appendAwaited(loads []*loadContext) []*loadContext {
	l.mu.Lock()
	defer l.mu.Unlock()
	for call := range l.waits {
		loads = append(loads, call.Load())
	}
	return loads
}
