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
	// Finding hot keys visits all of L1, so all who ask within this time share one visit.
	hotKeysKeptFor = 5 * time.Second
)

type hotReply struct {
	At   time.Time `json:"at"`
	Keys []hotKey  `json:"keys"`
}

type hotKey struct {
	keyText
	Heat uint64 `json:"heat"`
}

type hotSample struct {
	at   time.Time
	keys []plumbing.HotKey
}

type hotMemo struct {
	mu      sync.Mutex // guards samples, and allows one visit at a time
	samples map[string]hotSample
}

func (m *hotMemo) of(cache tiered.Handle) hotSample {
	m.mu.Lock()
	defer m.mu.Unlock()
	sample, ok := m.samples[cache.Name()]
	if !ok || time.Since(sample.at) >= hotKeysKeptFor {
		sample.keys = plumbing.CacheOf(cache).HotKeys(maxListed)
		sample.at = time.Now()
		m.samples[cache.Name()] = sample
	}
	return sample
}

// forget makes the next request look again, after a change that took keys away.
func (m *hotMemo) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.samples)
}

func (h *handler) getHotKeys(c *call) error {
	limit, err := c.readLimit(defaultListed, maxListed)
	if err != nil {
		return err
	}
	sample := h.samples.of(c.cache)
	keys := make([]hotKey, min(limit, len(sample.keys)))
	for i := range keys {
		keys[i] = hotKey{textOf(sample.keys[i].Key), sample.keys[i].Heat}
	}
	return reply(c, http.StatusOK, hotReply{sample.at, keys})
}
