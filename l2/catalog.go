package l2

import (
	"strconv"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// catalogKey ends the catalog's key, and names the format's version.
	catalogKey = "caches1"
	// disputeLife is how long a cache stays disputed after two shapes of its keys were last seen, unless all instances agree sooner.
	// It covers a member that is silent but still counted, and then an invalidator that goes by what it read before.
	disputeLife = memberLife + wire.DeclarationLife + 5*time.Second
)

// catalog is the shapes by which this instance spells keys. Heartbeats hold them against those that the
// fleet has declared in Redis. Where they differ, lua/disputes.lua has each write clear the cache.
type catalog struct {
	mu     sync.Mutex // guards shapes
	shapes map[*Space]string
}

func (c *catalog) set(sp *Space, shape string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shapes == nil {
		c.shapes = map[*Space]string{}
	}
	c.shapes[sp] = shape
}

// descriptions returns the name and the description of each cache, as a script's arguments. An invalidator's shape
// matters only while the outbox has keys that were spelt by it: for new keys it reads the shape again.
func (c *catalog) descriptions(invalidator bool) (pairs []any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for sp, shape := range c.shapes {
		if !invalidator || sp.hasUnsentKeys() {
			pairs = append(pairs, sp.Name, strconv.FormatInt(sp.TombstoneMillis.Load(), 10)+" "+shape)
		}
	}
	return pairs
}

// Declare tells the fleet of a cache and its keys. It waits for Redis within the time budget, because if the fleet
// has been spelling the keys another way, the entries under our spelling must be cleared before they are read.
func (s *Store) Declare(cache string, keys wire.KeyShape) {
	sp := s.spaceNamed(cache)
	s.respeller.add(sp, keys.Canonical)
	s.catalog.set(sp, keys.Text)
	_ = s.submit(s.t.Life, heartbeatRequest()) // after an error, a later heartbeat will do
}
