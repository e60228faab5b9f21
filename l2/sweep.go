package l2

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
	// A generation is swept for when it is this old or up to twice that, so that the fleet has stopped writing older ones.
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
	errSweptElsewhere = errors.New("another instance is sweeping")
	errNoScan         = errors.New("redis refuses SCAN")
	errSlotsMoved     = errors.New("slots moved during the sweep")
	globEscaper       = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
)

// sweeps are the caches whose disowned entries are removed, one cache at a time.
type sweeps struct {
	mu     sync.Mutex // guards caches, which only grows
	caches []*sweep
}

// sweep is one cache's progress. It belongs to the goroutine that sweeps.
type sweep struct {
	space      *Space
	seen, done uint64 // generations
	backoff    time.Duration
	retryAt    time.Time
	warned     bool
}

// SweepDisowned has the cache's disowned entries removed from Redis in the background, if
// they have no expiry. One instance at a time does that, after each Clear and each epoch.
func (sp *Space) SweepDisowned() {
	sp.enrolSweep.Do(func() {
		all := &sp.store.sweeps
		all.mu.Lock()
		defer all.mu.Unlock()
		all.caches = append(all.caches, &sweep{space: sp})
	})
}

func (s *Store) keepSweeping() {
	for wait.Sleep(s.t.Life, sweepAfter+rand.N(sweepAfter)) {
		s.sweeps.mu.Lock()
		caches := s.sweeps.caches
		s.sweeps.mu.Unlock()
		for _, w := range caches {
			if w.seen > w.done && time.Now().After(w.retryAt) && s.t.AllUp() && !s.board.Bypass.Load() {
				w.attempt()
			}
			w.seen = w.space.generation()
		}
	}
}

func (w *sweep) attempt() {
	switch err := w.space.sweepOnce(w.seen); {
	case err == nil:
		w.done, w.backoff = w.seen, 0
	case errors.Is(err, errSweptElsewhere):
		w.backoff = min(w.backoff+sweepAfter/2, maxSweepWait)
	case errors.Is(err, errNoScan):
		if w.backoff = maxSweepRetry; !w.warned {
			w.warned = true
			w.space.store.logger.Warn("Cleared entries that never expire will stay in Redis; allow SCAN to have them removed",
				"cache", w.space.name, "error", err)
		}
	default:
		w.backoff = min(2*w.backoff+sweepAfter, maxSweepRetry)
	}
	w.retryAt = time.Now().Add(w.backoff)
}

// sweepOnce returns nil once some instance has swept for the generation.
func (sp *Space) sweepOnce(generation uint64) error {
	s := sp.store
	note := s.cfg.Prefix + ":#swept:" + sp.name
	l := s.newLock(s.cfg.Prefix + ":#sweeping:" + sp.name)
	askedAt := time.Now()
	if held, err := l.try(s.t.Life, "take"); err != nil {
		return err
	} else if !held {
		return errSweptElsewhere
	}
	ctx, lost := context.WithCancel(s.t.Life)
	defer lost()
	defer l.hold(askedAt, lost)()

	get := transport.Plain("get", note)
	if err := s.t.Do(ctx, get).First(); err != nil {
		return err
	}
	text, _ := get.Text()
	if digits, ok := strings.CutPrefix(text, sweptMagic); ok && transport.Number(digits) >= generation {
		return nil
	}
	revision := s.t.RoutesRevision()
	for _, sh := range s.t.Shards() {
		if err := sp.sweepShard(ctx, sh); err != nil {
			return err
		}
	}
	if s.t.RoutesRevision() != revision {
		return errSlotsMoved
	}
	return s.t.Run(transport.Plain("set", note, sweptMagic+strconv.FormatUint(generation, 10)))
}

func (sp *Space) sweepShard(ctx context.Context, sh *transport.Shard) error {
	for cursor := "0"; ; {
		if !sh.Up() || sp.store.board.Bypass.Load() {
			return transport.ErrDown
		}
		// Sent apart from other commands, since without SCAN in the ACL nothing is wrong with Redis.
		page, err := sh.RunOnlyHere(transport.Plain("scan", cursor, "match", globEscaper.Replace(sp.keyPrefix)+"*", "count", sweepStep)).Slice()
		if transport.IsRefusal(err) {
			return fmt.Errorf("%w: %w", errNoScan, err)
		} else if err != nil || len(page) != 2 {
			return cmp.Or(err, fmt.Errorf("SCAN returned %v", page))
		}
		keys, _ := redis.NewCmdResult(page[1], nil).StringSlice()
		cursor, _ = page[0].(string)
		commands := make([]transport.Command, len(keys))
		for i, key := range keys {
			commands[i] = sweepScript.On([]string{key}, sp.generation())
		}
		if err := sh.Run(commands...); err != nil || cursor == "0" {
			return err
		}
		if !wait.Sleep(ctx, sweepPause) {
			return ctx.Err()
		}
	}
}
