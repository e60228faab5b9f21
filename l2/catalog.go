package l2

import (
	"strconv"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// catalogKey ends the catalog's key, and names the format's version.
	catalogKey = "caches1"
	// The catalog is written again this often, and when the members change, since Redis may evict it.
	catalogEvery = 30 * time.Second
	// A key text that is not canonical is logged again after this long.
	misspellingLogPeriod = time.Minute
)

// catalog is the caches that this instance has, as it describes them to invalidators.
type catalog struct {
	mu        sync.Mutex // guards the rest
	keys      map[*Space]wire.KeyShape
	written   int // how many of them Redis has been told of
	writtenAt time.Time
	// When a text that is not canonical, and one that is no key, were last logged.
	misspeltAt, invalidAt time.Time
}

// Declare tells the fleet's invalidators of a cache and its keys.
func (s *Store) Declare(cache string, keys wire.KeyShape) {
	sp, c := s.spaceNamed(cache), &s.catalog
	c.mu.Lock()
	c.keys[sp] = keys
	c.mu.Unlock()
	select {
	case s.appends.In <- heartbeatRequest():
		s.appends.Ring()
	default: // the follower's next heartbeat will do
	}
}

// due returns names and descriptions for the next heartbeat, or nothing if Redis should have them.
func (c *catalog) due(membersChanged bool) (pairs []any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !membersChanged && c.written == len(c.keys) && time.Since(c.writtenAt) < catalogEvery {
		return nil
	}
	for sp, keys := range c.keys {
		pairs = append(pairs, sp.name, strconv.FormatInt(sp.keepMarks.Load(), 10)+" "+keys.Text)
	}
	return pairs
}

func (c *catalog) wrote(pairs []any) {
	if len(pairs) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.written, c.writtenAt = len(pairs)/2, time.Now()
	}
}

// respell acts on an invalidator's key text that only the cache's own key type can judge. If that
// spells the key another way, Redis has the entry under that text, and this instance invalidates it.
func (s *Store) respell(cache, text string) {
	sp, c := s.spaceNamed(cache), &s.catalog
	c.mu.Lock()
	keys, declared := c.keys[sp]
	c.mu.Unlock()
	if !declared {
		return
	}
	canonical, err := keys.Canonical(text)
	if err == nil && canonical == text {
		return
	}
	if err == nil {
		_ = sp.postpone(nil, record.Mark{}, canonical)
		s.listener.Invalidated(cache, canonical)
	}
	c.mu.Lock()
	loggedAt := &c.misspeltAt
	if err != nil {
		loggedAt = &c.invalidAt
	}
	news := time.Since(*loggedAt) >= misspellingLogPeriod
	if news {
		*loggedAt = time.Now()
	}
	c.mu.Unlock()
	switch {
	case news && err != nil:
		s.logger.Warn("An invalidator sent a text that is no key, and so invalidated nothing", "cache", cache, "error", err)
	case news:
		s.logger.Warn("An invalidator spells keys another way, so each instance repeats its writes; spell them as FormatKey does",
			"cache", cache, "sent", text[:min(len(text), 100)], "key", canonical[:min(len(canonical), 100)])
	}
}
