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

// sweep is one cache's progress. It belongs to the goroutine that sweeps.
type sweep struct {
	cache      *Cache
	seen, done uint64 // the floor at the last look, and the last one that was swept for
	backoff    time.Duration
	retryAt    time.Time
	warning    sync.Once
}

// SweepCleared has the cache's entries that are below its floor removed from Redis in the background, if
// they have no expiry. One instance at a time does that, after each Clear and each epoch. Call it once.
func (c *Cache) SweepCleared() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.all.sweeps = append(c.all.sweeps, &sweep{cache: c})
}

func (all *Caches) keepSweeping() {
	for wait.Sleep(all.t.Life, sweepAfter+rand.N(sweepAfter)) {
		all.mu.Lock()
		sweeps := all.sweeps
		all.mu.Unlock()
		for _, w := range sweeps {
			if w.seen > w.done && time.Now().After(w.retryAt) && all.t.AllUp() && !all.rules.Bypass.Load() {
				w.attempt()
			}
			w.seen = w.cache.Floor()
		}
	}
}

func (w *sweep) attempt() {
	switch err := w.cache.sweepOnce(w.seen); {
	case err == nil:
		w.done, w.backoff = w.seen, 0
	case errors.Is(err, errSweptElsewhere):
		w.backoff = min(w.backoff+sweepAfter/2, maxSweepWait)
	case errors.Is(err, errNoScan):
		w.backoff = maxSweepRetry
		w.warning.Do(func() {
			w.cache.t.Logger.Warn("Cleared entries that never expire will stay in Redis; allow SCAN to have them removed", "cache", w.cache.Name, "error", err)
		})
	default:
		w.backoff = min(2*w.backoff+sweepAfter, maxSweepRetry)
	}
	w.retryAt = time.Now().Add(w.backoff)
}

// sweepOnce returns nil once this instance or another has removed the entries below the generation.
func (c *Cache) sweepOnce(generation uint64) error {
	note, l := c.sideKey("swept"), newLock(c.t, c.sideKey("sweeping"))
	askedAt := time.Now()
	if held, err := l.try(c.t.Life, "take"); err != nil {
		return err
	} else if !held {
		return errSweptElsewhere
	}
	ctx, lost := context.WithCancel(c.t.Life)
	defer lost()
	defer l.hold(askedAt, lost)()

	get := transport.Plain("get", note)
	if err := c.t.Do(ctx, get).First(); err != nil {
		return err
	}
	text, _ := get.Text()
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
