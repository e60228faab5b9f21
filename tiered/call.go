package tiered

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

type (
	localCache[K comparable, V any] = local.Cache[K, V, callState[V]]
	call[K comparable, V any]       = local.Call[K, V, callState[V]]
)

// callState is what the loader and the waiters share of a call.
type callState[V any] struct {
	// queued is closed if the load has to wait for the guard. It is nil unless L1 has a stale value.
	queued chan struct{}
	// staleFetched is closed if Redis gives L1 a stale value. It is nil without SoftTimeout.
	staleFetched chan struct{}
	audience     audience
	// A reader that is itself a loader lends its slot while it waits. lender is
	// that offer, and inbox is where the call's batch takes offers.
	lender atomic.Pointer[guard.Loan]
	inbox  atomic.Pointer[chan *guard.Loan]
	// load is set once the user's loader has been called.
	load atomic.Pointer[loadContext]
	// excused is set once a query for the key has had an error that IsFailure excuses.
	// That error is the database's answer, so no stale value or fallback may replace it.
	excused atomic.Bool
	// withdrawn is set if the caller whose function the call runs has left. What that returns is then nobody's answer.
	withdrawn atomic.Bool

	// The rest belongs to the loader until the call is done.
	outcome[V]
	claim
}

// outcome is how a call has ended.
type outcome[V any] struct {
	draft   entry.Draft[V] // the answer, unless err is set
	tier    Tier
	stale   error // why the answer is only a stand-in, if it is
	err     error
	fetched *entry.Entry[V] // a stale value from Redis
	// retryable is set if the load was refused for lack of room, and another might not be: one of a
	// higher priority would have queued, or all its callers had left, and whoever sees this came just too late.
	retryable bool
	priority  guard.Priority
	// outdated is set if L1 had a newer version than the answer. The database is behind what was written, or a Set has overtaken the load.
	outdated bool
	// unconfirmed is set if the row was absent from a batch that had rows under other keys than those asked for.
	unconfirmed bool
	// changed is set if the database had another answer than L1, and no write had said so.
	changed bool
}

// hasRow reports whether the draft is what the database has now for the key, if only "no such row".
func (o *outcome[V]) hasRow() bool { return o.tier == TierSource && o.stale == nil && !o.unconfirmed }

// ask is a call's request for the result of a round. known is the generation that covered this instance's writes then.
type ask struct {
	at    wire.Tick
	known uint64
}

// claim is where a call stands with Redis.
type claim struct {
	seen      []byte       // identifies the last entry that Redis had for the key, so that a claim does not return it again
	last      wire.Outcome // of the last step
	written   time.Time    // when the key was last written, if a mark shows that
	lease     wire.Grant   // zero unless the call holds the key's lease or its round
	holder    string       // who held the lease when the call last asked for it
	asks      []ask        // for rounds, in their order
	holders   int          // how many loads it has waited for
	writers   int          // and how many Sets
	impatient bool         // it had waited enough when it last asked
	gaveUp    bool         // it loads though another holds the lease
	noRounds  bool         // it could not use a round's result
	timedOut  bool         // the call has failed, and had found Redis silent
}

func (l *loader[K, V]) initCall(s *callState[V], held *entry.Entry[V]) {
	if held != nil && held.Value.Found {
		s.queued = make(chan struct{})
	}
	if l.hasSoftTimeout {
		s.staleFetched = make(chan struct{})
	}
}

// signal closes one of a call's channels, unless it is nil or closed. Only the goroutine that runs the call may use it.
func signal(c chan struct{}) {
	if c != nil && !wait.Closed(c) {
		close(c)
	}
}

// lend passes the lender's offer to the inbox. Whoever sets either one calls it, so the second of them sees both.
func (s *callState[V]) lend() {
	if permit, inbox := s.lender.Load(), s.inbox.Load(); permit != nil && inbox != nil {
		select {
		case *inbox <- permit:
		default:
		}
	}
}

// waiter is one caller's wait for one key that L1 has missed.
type waiter[K comparable, V any] struct {
	key      entry.Key[K]
	place    int // among the caller's keys
	result   Result[V]
	entry    *entry.Entry[V] // that has answered it, if any
	call     *call[K, V]     // the last that it has joined
	fresh    *entry.Entry[V] // in place of a call, if another had just filled L1
	seat     local.Seat
	leads    bool
	late     bool // the loader of its first call was already running when it joined that
	renew    bool // the answer was stale, and is to be renewed in the background
	rejoined bool // it has seen an earlier call end, so its present call began after its wait did
	lossy    bool // its key's text is only for this process
	alone    bool // it cannot share a call, and loads for itself

	uncached   bool  // MaxLag or pass-through lets nothing cached answer it
	passedOver uint8 // how many calls were too old for it
}

// staleEntry returns the best value that may stand in for the key. c may be nil.
func staleEntry[K comparable, V any](l1 *localCache[K, V], key K, c *call[K, V]) (*entry.Entry[V], Tier) {
	if c != nil {
		if e := c.State.fetched; e != nil && l1.IsCurrent(c) && l1.Holds(e) && l1.Now() < e.StaleUntil {
			return e, TierL2
		}
	}
	return l1.StaleEntry(key), TierL1
}

func callsWhere[K comparable, V any](calls []*call[K, V], wanted func(*call[K, V]) bool) (those []*call[K, V]) {
	first := 0
	for first < len(calls) && wanted(calls[first]) {
		first++
	}
	if first == len(calls) {
		return calls
	}
	those = append(those, calls[:first]...)
	for _, c := range calls[first+1:] {
		if wanted(c) {
			those = append(those, c)
		}
	}
	return those
}

func unfinished[K comparable, V any](calls []*call[K, V]) []*call[K, V] {
	return callsWhere(calls, func(c *call[K, V]) bool { return !wait.Closed(c.Done) })
}

func textOf[K comparable, V any](c *call[K, V]) string { return c.Key.Text }

func textsOf[K comparable, V any](calls []*call[K, V]) []string {
	texts := make([]string, len(calls))
	for i, c := range calls {
		texts[i] = c.Key.Text
	}
	return texts
}
