package l2

import (
	"cmp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// cause says why an epoch began. It is stored in Redis, so that every instance can log it.
type cause string

const (
	causeEmpty       cause = "empty"
	causeReplayed    cause = "replayed" // causeEmpty, once its recovery has ended
	causeEvicted     cause = "evicted"
	causeFlushed     cause = "flushed"
	causeEpoch       cause = "epoch"
	causeAbsent      cause = "absent"
	causeUnwitnessed cause = "unwitnessed"
	causeForgotten   cause = "forgotten"
	causeMembers     cause = "members"
	causeAgain       cause = "again"
	causeLate        cause = "late"
	causeAway        cause = "away"
	causeNoInfo      cause = "noinfo"
	causeShard       cause = "shard"
)

var explanations = map[cause]string{
	causeEvicted:     "the log or the shared state was evicted or deleted",
	causeFlushed:     "Redis was flushed",
	causeEpoch:       "Redis went back to before the last epoch",
	causeAbsent:      "an instance that may have written did not replay its writes in time; it may have died",
	causeUnwitnessed: "no instance's memory of the log covers all that Redis lost",
	causeForgotten:   "an instance's memory of the log does not reach back to what Redis kept",
	causeMembers:     "instances were joining or leaving, so not all writers are known",
	causeAgain:       "Redis lost writes again before the first loss was made good",
	causeLate:        "an instance came with lost writes after the others had settled the loss",
	causeAway:        "Redis came back empty after too long to be sure who else has written",
	causeNoInfo:      "INFO is not allowed or has no master_replid, so a restart cannot be told from a trimmed or flushed log",
	causeShard:       "a Cluster shard has another master, and the log does not show what that one lacks",
}

func (c cause) String() string {
	return cmp.Or(explanations[c], string(c))
}

// causeOf reads the shared state's field cause1.
func causeOf(field string) cause {
	_, text, _ := strings.Cut(field, " ")
	return cause(text)
}

// history is what this instance knows Redis to have held. Generations only
// grow, so news of them can arrive in any order.
type history struct {
	epoch        atomic.Uint64 // the generation below which the entries of all caches are disowned
	losses, sent atomic.Uint64
	unread       unreadAppends
	cleared      sync.Map
	lastAppend   atomic.Pointer[checkpoint]
	secret       atomic.Pointer[string] // signs tokens

	// clearing is held from a Clear's change of generation until the listener has acted on it.
	clearing sync.Mutex

	mu     sync.Mutex // guards the rest
	spaces map[string]*Space
	top    uint64 // the highest generation seen
	server string // the replication id that the log's server last gave
}

func (h *history) currentServer() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.server
}

func (h *history) setServer(server string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.server = server
}

func (h *history) setEpoch(epoch uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.epoch.Store(epoch)
	h.top = max(h.top, epoch)
}

// adoptEpoch takes note of an epoch. rewound is the last one begun because
// Redis went back in time. It needs follower.mu.
func (s *Store) adoptEpoch(epoch, rewound uint64, why cause) {
	known := s.history.epoch.Load()
	if epoch <= known {
		return
	}
	s.history.setEpoch(epoch)
	if known == 0 {
		return // the first contact
	}
	var since time.Time
	if rewound > known || s.recovery.rewound {
		since = s.follower.verifiedAt
	}
	s.listener.Lost(since)
	s.endRecovery()
	s.logger.Warn("Redis lost writes; its older entries are disowned", "cause", why.String(), "rewound", !since.IsZero())
	s.history.losses.Add(1) // last, so that whoever sees the count is already safe
}

// spaceNamed returns the space of a cache that this instance need not have.
func (s *Store) spaceNamed(cache string) *Space {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	return s.space(cache)
}

func (s *Store) adoptClear(cache string, generation uint64) {
	h := &s.history
	h.clearing.Lock()
	defer h.clearing.Unlock()
	h.mu.Lock()
	h.top = max(h.top, generation)
	h.mu.Unlock()
	if generation > s.cleared(cache).Load() {
		s.cleared(cache).Store(generation)
		s.listener.Cleared(cache)
	}
}
