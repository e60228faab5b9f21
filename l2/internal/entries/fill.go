package entries

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var renewScript, releaseScript, fillScript = entryScript("renew"), entryScript("release"), entryScript("fill")

// Hold keeps extending leases until stop is called. One that is lost all the same shows in Commit.
func (c *Cache) Hold(leases []wire.Grant, life time.Duration) (stop func()) {
	if len(leases) == 0 {
		return func() {}
	}
	var mu sync.Mutex // guards timer, which is nil once stopped
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(life/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		commands := make([]transport.Command, len(leases))
		for i, lease := range leases {
			commands[i] = renewScript.On(c.keys(lease.Key), lease.ID, transport.Millis(life))
		}
		c.t.Post(commands...)
		timer.Reset(life / 3)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// Commit ends leases and rounds in one round trip, and stores the values that come with them.
func (c *Cache) Commit(attempt *wire.Attempt, fills []wire.Fill) []wire.FillOutcome {
	if len(fills) == 0 {
		return nil
	}
	if c.all.rules.Bypass.Load() {
		fills = slices.Clone(fills)
		for i := range fills {
			fills[i].Value, fills[i].Result = nil, nil
		}
	}
	outcomes := slices.Repeat([]wire.FillOutcome{wire.Unknown}, len(fills))
	left := c.fillAbsent(attempt, fills, outcomes)
	left = slices.DeleteFunc(left, func(i int) bool { return fills[i].ID == "" }) // those have only a round
	commands := make([]transport.Command, len(left))
	for n, i := range left {
		if fill := fills[i]; fill.Value == nil {
			commands[n] = releaseScript.On(c.keys(fill.Key), fill.ID)
		} else {
			commands[n] = c.fillCommand(fill.Grant, fill.Value)
		}
	}
	for _, fill := range fills {
		if fill.Round != "" {
			commands = append(commands, c.roundCommand("end", fill.Key, fill.Asked, fill.Round, fill.Result))
		}
	}
	errs := c.sendFills(attempt, commands)
	for n, i := range left {
		if errs.At(n) == nil && fills[i].Value != nil {
			outcomes[i] = fillOutcome(commands[n])
		}
	}
	return outcomes
}

// sendFills sends commands even for a read that has no time left to wait for them, since others wait for its leases.
func (c *Cache) sendFills(attempt *wire.Attempt, commands []transport.Command) transport.Errors {
	if attempt.TimedOut {
		c.t.Post(commands...)
		return slices.Repeat(transport.Errors{transport.ErrTimeout}, len(commands))
	}
	return c.t.Send(context.Background(), attempt, transport.Request{Commands: commands})
}

func (c *Cache) fillCommand(lease wire.Grant, v *wire.Value) transport.Command {
	return fillScript.On(c.keys(lease.Key), lease.ID, lease.Generation, v.Version.String(), transport.Millis(v.Keep), v.Body)
}

func fillOutcome(fill transport.Command) wire.FillOutcome {
	switch letter, _, err := verdict(fill); {
	case redis.IsOOMError(err):
		return wire.Refused
	case err != nil:
		return wire.Unknown
	case letter == replyStored:
		return wire.Stored
	case letter == replyOutdated:
		return wire.Outdated
	}
	return wire.Lost
}
