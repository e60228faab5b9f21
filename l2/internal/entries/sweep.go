package entries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// sweptMagic starts the note of the last generation swept for, and names the format's version.
	sweptMagic = "tw1"
	// A sweep begins between one and two times this long after the floor has risen, so that the fleet has stopped storing entries below it.
	sweepAfter = time.Second
	// A sweep looks at about sweepStep keys of Redis, and then pauses.
	sweepStep  = 250
	sweepPause = 25 * time.Millisecond
	// A sweep that is refused, or keeps failing, is tried again this rarely.
	maxSweepRetry = 5 * time.Minute
	// While another instance sweeps, this one looks at least this often whether it has died.
	maxSweepWait = 30 * time.Second
)

var (
	sweepScript = entryScript("sweep")

	errSweptElsewhere = errors.New("another instance is sweeping")
	errNoScan         = errors.New("redis refuses SCAN")
	errSlotsMoved     = errors.New("slots moved during the sweep")
	globEscaper       = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
)

// SweepCleared has the cache's entries that are below its floor removed from Redis in the background, if
// they have no expiry. One instance at a time does that, after each Clear and each epoch. Call it once.
func (c *Cache) SweepCleared() {
	c.t.Go(func() {
		var seen, swept uint64 // the floor at the last look, and the last one that was swept for
		var backoff time.Duration
		var warning sync.Once
		for ; wait.Sleep(c.t.Life, max(backoff, sweepAfter+rand.N(sweepAfter))); seen = c.Floor() {
			if seen <= swept || !c.t.AllUp() || c.all.rules.Bypass.Load() {
				continue
			}
			switch err := c.sweepOnce(seen); {
			case err == nil:
				swept, backoff = seen, 0
			case errors.Is(err, errSweptElsewhere):
				backoff = min(backoff+sweepAfter/2, maxSweepWait)
			case errors.Is(err, errNoScan):
				backoff = maxSweepRetry
				warning.Do(func() {
					c.t.Logger.Warn("Cleared entries that never expire will stay in Redis; allow SCAN to have them removed", "cache", c.Name, "error", err)
				})
			default:
				backoff = min(2*backoff+sweepAfter, maxSweepRetry)
			}
		}
	})
}

// sweepOnce returns nil once this instance or another has removed the entries below the generation.
func (c *Cache) sweepOnce(generation uint64) error {
	c.all.sweeping.Lock()
	defer c.all.sweeping.Unlock()
	ctx, lost := context.WithCancel(c.t.Life)
	defer lost()
	unlock, err := newLock(c.t, c.sideKey("sweeping")).take(ctx, lost)
	if unlock == nil {
		return cmp.Or(err, errSweptElsewhere)
	}
	defer unlock()

	note := c.sideKey("swept")
	text, err := c.t.Ask(ctx, transport.Plain("get", note)).Text()
	if err != nil && !transport.IsReply(err) {
		return err
	}
	if digits, ok := strings.CutPrefix(text, sweptMagic); ok && transport.Number(digits) >= generation {
		return nil
	}
	revision := c.t.RoutesRevision()
	for _, sh := range c.t.Shards() {
		if err := c.sweepShard(ctx, sh); err != nil {
			return err
		}
	}
	if c.t.RoutesRevision() != revision {
		return errSlotsMoved
	}
	return c.t.Run(transport.Plain("set", note, sweptMagic+strconv.FormatUint(generation, 10)))
}

func (c *Cache) sweepShard(ctx context.Context, sh *transport.Shard) error {
	for cursor := "0"; ; {
		if !sh.Up() || c.all.rules.Bypass.Load() {
			return transport.ErrDown
		}
		// Sent apart from other commands, since without SCAN in the ACL nothing is wrong with Redis.
		page, err := sh.RunOnlyHere(transport.Plain("scan", cursor, "match", globEscaper.Replace(c.keyPrefix)+"*", "count", sweepStep)).Slice()
		if transport.IsRefusal(err) {
			return fmt.Errorf("%w: %w", errNoScan, err)
		} else if err != nil || len(page) != 2 {
			return cmp.Or(err, fmt.Errorf("SCAN returned %v", page))
		}
		keys, _ := redis.NewCmdResult(page[1], nil).StringSlice()
		cursor, _ = page[0].(string)
		commands := make([]transport.Command, len(keys))
		for i, key := range keys {
			commands[i] = sweepScript.On([]string{key}, c.Floor())
		}
		if err := sh.Run(commands...); err != nil || cursor == "0" {
			return err
		}
		if !wait.Sleep(ctx, sweepPause) {
			return ctx.Err()
		}
	}
}
