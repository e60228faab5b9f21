package announce

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var claimScript, removeScript = recordScript("claim"), recordScript("remove")

// carrier is the work of the goroutine that carries records out.
type carrier struct {
	wake     wait.Bell
	progress wait.Broadcast

	mu     sync.Mutex // guards the rest
	lapsed []string   // the instances whose records the last heartbeat found lapsed
	busy   bool
}

// Adopt looks for lapsed records in the shared state that a heartbeat has found at Redis's time millis.
func (a *Announcer) Adopt(fields map[string]string, millis uint64) {
	var lapsed []string
	for field, head := range fields {
		if instance, ok := strings.CutPrefix(field, recordName); ok && head != "" {
			if deadline, _, _ := strings.Cut(head, " "); transport.Number(deadline) <= millis {
				lapsed = append(lapsed, instance)
			}
		}
	}
	c := &a.carrier
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lapsed = lapsed; len(lapsed) > 0 {
		c.busy = true
		c.wake.Ring()
	}
}

// AwaitCarried waits until the lapsed records that heartbeats have found are dealt with, or ctx ends.
func (a *Announcer) AwaitCarried(ctx context.Context) {
	for c := &a.carrier; ; {
		progress := c.progress.Next()
		c.mu.Lock()
		busy := c.busy
		c.mu.Unlock()
		if !busy || !wait.Until(ctx, progress) {
			return
		}
	}
}

func (a *Announcer) keepCarrying() {
	for c := &a.carrier; wait.Until(a.t.Life, c.wake); c.progress.Notify() {
		for instance, ok := c.next(); ok; instance, ok = c.next() {
			_ = a.carry(instance) // after an error the record stays, and lapses again
		}
	}
}

func (c *carrier) next() (instance string, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy = len(c.lapsed) > 0; c.busy {
		instance, c.lapsed = c.lapsed[0], c.lapsed[1:]
	}
	return instance, c.busy
}

// carry invalidates what an instance's record has, unless another instance has claimed it, and then removes the record.
func (a *Announcer) carry(instance string) error {
	// The claim is shorter than a lease, so that the write is still done in time if this instance dies too.
	reply, err := a.t.RunOne(a.command(claimScript, instance, transport.Millis(a.lease*3/4), transport.Millis(bodyLife))).StringSlice()
	if err != nil || len(reply) < 2 {
		return err
	}
	revision, evicted := reply[0], strings.Fields(reply[1])
	clears, keys, terms := map[string]bool{}, map[string][]string{}, map[string]string{}
	for _, cache := range evicted {
		clears[cache] = true
	}
	for body := reply[2:]; len(body) >= 2; body = body[2:] {
		if cache, key, isClear := item(body[0]).parse(); isClear {
			clears[cache] = true
		} else if cache != "" {
			keys[cache], terms[cache] = append(keys[cache], key), body[1]
		}
	}

	for cache := range clears {
		err = cmp.Or(err, a.outbox.ClearNow(cache))
		delete(keys, cache)
	}
	// An instance passes over log records that have its own name. The writer may only have been
	// paused, and must then drop these keys too, so they are logged under a name that no instance has.
	writer, count := instance+"~"+a.instance, 0
	for cache, keys := range keys {
		err, count = cmp.Or(err, a.outbox.DeleteAs(writer, cache, terms[cache], keys)), count+len(keys)
	}
	if err != nil {
		return err
	}
	a.t.Logger.Warn("An instance died, closed or fell silent during a Write; what it had announced is invalidated",
		"writer", instance, "keys", count, "cleared", len(clears), "evicted", len(evicted) > 0)
	return a.t.Run(a.command(removeScript, instance, revision))
}
