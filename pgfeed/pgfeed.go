package pgfeed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// stallTimeout is how long the active instance waits for Redis before it leaves the slot
	// to another, and how long a wait for a transaction lasts before it is a fault.
	stallTimeout = 3 * time.Second
	// queryTimeout bounds a connection attempt or a query.
	queryTimeout = 10 * time.Second
	// startTimeout is how long Start waits for a server that may be away.
	startTimeout = 5 * time.Second
)

// ErrSetup is wrapped by the errors that say what to change in PostgreSQL.
var ErrSetup = errors.New("pgfeed: PostgreSQL is not set up")

func setupError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrSetup, fmt.Sprintf(format, args...))
}

// Feed is a running feed. It is safe for concurrent use.
type Feed struct {
	group  *tiered.Group
	cfg    Config
	routes []route
	conn   *pgx.ConnConfig
	status *status
	stop   context.CancelFunc
	done   sync.WaitGroup

	// handover is the latest one that this instance has read from Redis, or made as the slot's reader.
	handover handover
}

// Start checks the set-up, and follows the tables in the background until the feed
// or the group is closed; ctx bounds only the check. A wrong set-up is an error that
// wraps [ErrSetup], with a line for each fault. A server that cannot be reached in 5 s
// is no error: the feed keeps trying.
//
// The server must have a max_slot_wal_keep_size. The feed creates no slot without one.
//
// Whenever the feed has to create its slot, the first time too, it clears the rules' caches.
// A group without Redis gets a temporary slot of its own, for as long as it stays connected.
func Start(ctx context.Context, group *tiered.Group, cfg Config) (*Feed, error) {
	if group == nil {
		return nil, errors.New("pgfeed: a feed needs a group")
	}
	cfg = cfg.withDefaults()
	if err := cfg.validate(group); err != nil {
		return nil, fmt.Errorf("pgfeed.Config: %w", err)
	}
	conn, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	if wait.Closed(plumbing.GroupOf(group).Done) {
		return nil, tiered.ErrClosed
	}
	f := &Feed{group: group, cfg: cfg, routes: routesOf(cfg.Tables), conn: conn, status: newStatus(group.Name(), cfg.Slot, plumbing.GroupOf(group).Logger)}
	switch err := f.checkSetup(ctx); {
	case errors.Is(err, ErrSetup):
		return nil, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		f.status.setFault(err)
	}

	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	var routes []string
	for _, r := range f.routes {
		routes = append(routes, r.name())
	}
	detach := plumbing.GroupOf(group).Feeds.Attach(cfg.Slot, routes, f.Stats)
	f.done.Go(func() {
		defer detach()
		f.run(ctx)
	})
	f.done.Go(func() {
		select {
		case <-plumbing.GroupOf(group).Done:
			f.stop()
		case <-ctx.Done():
		}
	})
	return f, nil
}

// Stats returns a snapshot of the feed. Package metrics exports it.
func (f *Feed) Stats() feedstats.Snapshot {
	stats, lags := f.status.snapshot(), plumbing.GroupOf(f.group).Feeds.Report(f.cfg.Slot).Lags()
	for _, r := range f.routes {
		stats.Lag = max(stats.Lag, lags[r.cache])
	}
	return stats
}

// Close stops the feed on this instance and waits for that. The slot stays, and
// holds back the WAL, up to max_slot_wal_keep_size, until an instance reads it again or you drop it.
// While no instance reads it, the caches have [tiered.Result.Lag], for a day at most.
func (f *Feed) Close() {
	f.stop()
	f.done.Wait()
}

func (f *Feed) run(ctx context.Context) {
	for {
		err := crash.Contain(func() error { return f.connectAndFollow(ctx) })
		if ctx.Err() != nil || errors.Is(err, tiered.ErrClosed) {
			return
		}
		f.status.setFault(err)
		f.repeatReport(ctx)
		// The other instances look at the slot once a CheckInterval. Waiting longer lets one of them take it first.
		if !wait.Sleep(ctx, 2*f.cfg.CheckInterval) {
			return
		}
	}
}

// connectAndFollow stands by until the slot is free, and then reads it until something fails.
func (f *Feed) connectAndFollow(ctx context.Context) error {
	s, err := f.connect(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	for {
		if err := s.takeSlotIfFree(ctx); err != nil && !isContention(err) {
			return err
		}
		f.repeatReport(ctx)
		if !wait.Sleep(ctx, f.cfg.CheckInterval) {
			return ctx.Err()
		}
	}
}
