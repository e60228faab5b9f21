package entries

import (
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A write leaves a mark in its key's entry, so that whoever takes the lease next learns of it without having read the log.
// Invalidators and replays write to caches that they do not have, so the shared state says how long each cache's marks last.

const settleField = "settle1:"

// SetSettle sets how long the marks last in a cache that this instance has. 0 is for no marks.
func (c *Cache) SetSettle(settle time.Duration) {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.ownsSettle = true
	c.settleMillis.Store(transport.Millis(settle))
}

// AdoptSettle takes from the shared state's fields how long the marks of other caches last, and corrects what those say of ours.
func (all *Caches) AdoptSettle(fields map[string]string) {
	for field := range fields {
		if name, ok := strings.CutPrefix(field, settleField); ok {
			all.Named(name)
		}
	}
	var corrections []transport.Command
	all.mu.Lock()
	for name, c := range all.byName {
		shared := transport.Millis(wire.DefaultSettle)
		if digits, ok := fields[settleField+name]; ok {
			shared = int64(transport.Number(digits))
		}
		if ours := c.settleMillis.Load(); !c.ownsSettle {
			c.settleMillis.Store(shared)
		} else if ours != shared {
			corrections = append(corrections, transport.Plain("hset", all.t.ControlKey("state"), settleField+name, strconv.FormatInt(ours, 10)))
		}
	}
	all.mu.Unlock()
	all.t.Post(corrections...) // if they are lost, the next heartbeat repeats them
}

// cutMark splits the reply to an acquisition into a lease's id and what is left of the key's mark.
func cutMark(reply string) (leaseID string, left time.Duration) {
	leaseID, millis, _ := strings.Cut(reply, " ")
	return leaseID, time.Duration(transport.Number(millis)) * time.Millisecond
}
