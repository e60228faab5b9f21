package admin

import (
	"net/http"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

const (
	defaultListed, maxListed = 20, 1000
	// Ranking keys visits all of L1, so all who ask within this time share one visit.
	rankingKeptFor = 5 * time.Second
)

// ranking is a cache's hottest or largest keys.
type ranking[Key hotKey | largeKey] struct {
	At   time.Time `json:"at"`
	Keys []Key     `json:"keys"`
}

type hotKey struct {
	keyText
	Heat uint64 `json:"heat"`
}

type largeKey struct {
	keyText
	Bytes int64 `json:"bytes"`
}

// rankings keeps the last ranking of one kind for each cache.
type rankings[Key hotKey | largeKey] struct {
	mu      sync.Mutex // guards byCache, and allows one visit at a time
	byCache map[string]ranking[Key]
}

func (r *rankings[Key]) of(cache tiered.Handle, rank func(tiered.Handle) []Key) ranking[Key] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.byCache[cache.Name()].At) >= rankingKeptFor {
		if r.byCache == nil {
			r.byCache = map[string]ranking[Key]{}
		}
		keys := append([]Key{}, rank(cache)...)
		r.byCache[cache.Name()] = ranking[Key]{time.Now(), keys}
	}
	return r.byCache[cache.Name()]
}

func (r *rankings[Key]) serve(c *call, rank func(tiered.Handle) []Key) error {
	limit, err := c.readLimit(defaultListed)
	if err != nil {
		return err
	}
	ranked := r.of(c.cache, rank)
	ranked.Keys = ranked.Keys[:min(limit, len(ranked.Keys))]
	return reply(c, http.StatusOK, ranked)
}

func (r *rankings[Key]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.byCache)
}

// forgetRankings makes the next requests look again, after a change that took keys away.
func (h *handler) forgetRankings() {
	h.hottest.forget()
	h.largest.forget()
}

func (h *handler) getHotKeys(c *call) error {
	return h.hottest.serve(c, func(cache tiered.Handle) (keys []hotKey) {
		for _, hot := range plumbing.CacheOf(cache).HotKeys(maxListed) {
			keys = append(keys, hotKey{textOf(hot.Key), hot.Heat})
		}
		return keys
	})
}

func (h *handler) getLargestKeys(c *call) error {
	return h.largest.serve(c, func(cache tiered.Handle) (keys []largeKey) {
		for _, large := range cache.LargestKeys(maxListed) {
			keys = append(keys, largeKey{textOf(large.Key), large.Bytes})
		}
		return keys
	})
}
