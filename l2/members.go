package l2

import (
	"slices"
	"time"
)

const (
	// memberLife is how long an instance that has gone silent is still counted.
	memberLife = 30 * time.Second
	// settleFor is how long the fleet must look smaller before that is believed.
	// After an outage, instances come back one by one.
	settleFor = 5 * time.Second
)

// census counts the fleet, erring on the high side.
type census struct {
	count  int
	seenAt time.Time // when count was last confirmed; zero after an outage
}

func (c *census) interrupt() { c.seenAt = time.Time{} }

func (c *census) observe(count int) int {
	switch {
	case count >= c.count || !c.seenAt.IsZero() && time.Since(c.seenAt) > settleFor:
		c.count, c.seenAt = count, time.Now()
	case c.seenAt.IsZero():
		c.seenAt = time.Now()
	}
	return c.count
}

// roster says who may write after a place in the log.
type roster struct {
	names    []string // the members and invalidators that can replay their writes, sorted
	count    int      // all members
	asOf     string   // the log's last entry at the time
	outdated bool     // a later entry has told of a change
}

func (r *roster) adopt(names []string, count int, asOf string) {
	if slices.Sort(names); r.outdated || count != r.count || !slices.Equal(names, r.names) {
		*r = roster{names: names, count: count, asOf: asOf}
	}
}

// replaying counts the members among the names.
func (r *roster) replaying() (n int) {
	for _, name := range r.names {
		if !isInvalidator(name) {
			n++
		}
	}
	return n
}

func (r *roster) changedAt(id string) { r.outdated = r.outdated || idBefore(r.asOf, id) }

// knownCount makes the next heartbeat send the roster unless it finds that many members.
func (r *roster) knownCount() int {
	if r.outdated || r.names == nil || r.replaying() < len(r.names) { // an invalidator lapses without changing the count
		return -1
	}
	return r.count
}

// holdsAfter reports whether it names all who may write after the cursor.
func (r *roster) holdsAfter(cursor string) bool { return !r.outdated && !idBefore(cursor, r.asOf) }
