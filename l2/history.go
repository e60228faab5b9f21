package l2

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// anchor is a log entry that this instance has read or written. While it is
// there, so is every write before it.
type anchor struct {
	id    string
	epoch uint64
}

// history is what this instance knows Redis to have held. Generations only
// grow, so news of them can arrive in any order.
type history struct {
	epoch        atomic.Uint64 // the generation that the last loss of writes began, for all caches
	losses, sent atomic.Uint64

	// adopting is held from a generation's change until the listener has acted on it.
	adopting sync.Mutex

	mu         sync.Mutex // guards the rest
	spaces     map[string]*Space
	top        uint64 // the highest generation seen
	server     string // Redis's replication id at the last heartbeat
	verifiedAt time.Time
	own        anchor // the last append, until the follower has passed it
}

func (h *history) currentServer() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.server
}

func (h *history) ownAnchor() anchor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.own
}

func (h *history) appended(a anchor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.own = a
}

// verified records a heartbeat begun at start, which checked own with the log read up to cursor.
func (h *history) verified(server string, start time.Time, own anchor, cursor string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.server, h.verifiedAt = server, start
	if h.own == own && !idBefore(cursor, own.id) {
		h.own = anchor{}
	}
}

// auditArgs are the arguments that lua/audit.lua takes.
func (h *history) auditArgs(logLength int, anchors ...anchor) []any {
	var list strings.Builder
	for _, a := range anchors {
		if a.id != "" {
			fmt.Fprintf(&list, "%s@%d ", a.id, a.epoch)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return []any{logLength, h.top, h.epoch.Load(), h.server, list.String()}
}

// adoptEpoch takes note of an epoch. rewound is the last one begun because Redis went back in time.
func (s *Store) adoptEpoch(epoch, rewound uint64) {
	h := &s.history
	h.adopting.Lock()
	defer h.adopting.Unlock()
	known := h.epoch.Load()
	if epoch <= known {
		return
	}
	h.mu.Lock()
	h.epoch.Store(epoch)
	h.top = max(h.top, epoch)
	var since time.Time
	if rewound > known {
		since = h.verifiedAt
	}
	h.mu.Unlock()
	if known == 0 {
		return // the first contact
	}
	s.listener.Lost(since)
	s.logger.Warn("Redis lost writes; its older entries are disowned", "rewound", rewound > known)
	h.losses.Add(1) // last, so that whoever sees the count is already safe
}

func (s *Store) adoptClear(cache string, generation uint64) {
	h := &s.history
	h.adopting.Lock()
	defer h.adopting.Unlock()
	h.mu.Lock()
	space := s.space(cache)
	h.top = max(h.top, generation)
	h.mu.Unlock()
	if generation > space.cleared.Load() {
		space.cleared.Store(generation)
		s.listener.Cleared(cache)
	}
}

// number reads a generation or a count. What is not one counts as zero.
func number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 53)
	if err != nil {
		return 0
	}
	return n
}

func idBefore(a, b string) bool {
	timeA, seqA, _ := strings.Cut(a, "-")
	timeB, seqB, _ := strings.Cut(b, "-")
	if timeA != timeB {
		return number(timeA) < number(timeB)
	}
	return number(seqA) < number(seqB)
}
