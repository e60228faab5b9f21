package drill

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
)

const (
	warmBatch   = 1000
	warmReaders = 16
	levelPeriod = 50 * time.Millisecond
)

// run is one contender in one scenario.
type run struct {
	Settings
	*record
	scenario  scenario
	contender Contender
	progress  io.Writer

	host    redistest.TB
	redis   *redistest.Server // nil if there is a cluster
	cluster *redistest.Cluster
	db      *database
	fleet   []*member // without the spare
	spare   *member
}

// result is what outlasts a run.
type result struct {
	Settings
	*record
	scenario  scenario
	contender Contender
	hasLevels bool
}

// runScenario runs a scenario on a Redis of its own, which ends with the host's cleanup.
func runScenario(ctx context.Context, host redistest.TB, s Settings, sc scenario, c Contender, progress io.Writer) (result, error) {
	s = s.completed(sc)
	var limited *limitedDatabase
	if sc.database != nil {
		limited = sc.database(host, s)
		if err := s.fitLoadTo(limited.capacity, sc.plan(s)); err != nil {
			return result{}, err
		}
	}
	r := &run{
		Settings: s, record: newRecord(s, sc.plan(s)), scenario: sc, contender: c, progress: progress,
		host: host, db: newDatabase(s),
	}
	if limited != nil {
		r.db.limited, r.capacity = limited, limited.capacity
	}
	env := r.startRedis()
	for range s.Fleet {
		m, err := r.open(env)
		if err != nil {
			return result{}, fmt.Errorf("starting %s: %w", c.Name, err)
		}
		defer m.Close()
		r.fleet = append(r.fleet, m)
	}
	if sc.spare {
		r.fleet, r.spare = r.fleet[:s.Fleet-1], r.fleet[s.Fleet-1]
	}
	if !sc.cold {
		if err := r.warm(ctx); err != nil {
			return result{}, fmt.Errorf("warming %s: %w", c.Name, err)
		}
	}
	r.play(ctx)
	return result{s, r.record, sc, c, r.fleet[0].Level != nil}, ctx.Err()
}

func (r *run) startRedis() Env {
	if r.scenario.cluster {
		// By default, Redis itself stops every shard when one is away.
		r.cluster = redistest.StartCluster(r.host, "--cluster-require-full-coverage", "no")
		return Env{Settings: r.Settings, RedisURL: r.cluster.URL()}
	}
	r.redis = redistest.Start(r.host)
	return Env{Settings: r.Settings, RedisURL: r.redis.URL(), RedisAddr: r.redis.Addr()}
}

func (r *run) open(env Env) (m *member, err error) {
	m = newMember(r.Settings, r.db)
	env.Query = func(ctx context.Context, ids []int64) (map[int64]Row, error) {
		r.addCall(int(m.querying.Add(1)))
		m.loaded.Add(int64(len(ids)))
		defer m.querying.Add(-1)
		return r.db.query(ctx, ids)
	}
	m.Instance, err = r.contender.Open(env)
	return m, err
}

// instances returns the fleet and its spare.
func (r *run) instances() []*member {
	if r.spare == nil {
		return r.fleet
	}
	return append(slices.Clip(r.fleet), r.spare)
}

func firstIDs(n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i)
	}
	return ids
}

// warm has each instance answer for every row, from a database that takes no time and counts no calls.
func (r *run) warm(ctx context.Context) error {
	ids := firstIDs(r.Keys)
	var readers errgroup.Group
	readers.SetLimit(warmReaders)
	for _, m := range r.fleet {
		for batch := range slices.Chunk(ids, warmBatch) {
			readers.Go(func() error { return m.warm(ctx, batch) })
		}
	}
	return readers.Wait()
}

func (r *run) play(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watch, stop := context.WithCancel(ctx)
	defer stop()

	r.db.setLatency(r.DBLatency)
	r.begin()
	watching.Go(func() { r.watchLevel(watch) })
	watching.Go(func() { r.showProgress(watch) })
	if r.scenario.drive != nil {
		r.scenario.drive(r, ctx)
	} else {
		r.driveFaults(ctx)
	}
	r.finish()
}

func (r *run) driveFaults(ctx context.Context) {
	r.underLoad(ctx, func() {
		for _, e := range r.plan.episodes {
			r.inflict(ctx, e)
		}
	})
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) sleepUntil(ctx context.Context, at time.Duration) bool { return sleep(ctx, at-r.now()) }

func (r *run) level() (highest degrade.Level) {
	for _, m := range r.instances() {
		if m.Level != nil {
			highest = max(highest, m.Level())
		}
	}
	return highest
}

func (r *run) watchLevel(ctx context.Context) {
	for sleep(ctx, levelPeriod) {
		r.addLevel(r.now(), r.level())
	}
}

// showProgress prints a line every two seconds, or every thirtieth of a long run.
func (r *run) showProgress(ctx context.Context) {
	fmt.Fprintf(r.progress, "%s, %s: %s (%v)\n", r.scenario.name, r.contender.Name, r.scenario.title, r.plan.length)
	period := max(2*time.Second, r.plan.length/30)
	for at := period; at < r.plan.length && r.sleepUntil(ctx, at); at += period {
		state := "healthy"
		if r.plan.faultAt(at-r.step) != nil {
			state = "FAULT"
		}
		calls, _ := r.callRate(at-period, at)
		r.mu.Lock()
		failures := r.verdicts[failed] + r.verdicts[abandoned]
		r.mu.Unlock()
		line := fmt.Sprintf("  %6v  %-7s  %5.0f database calls/s  %d reads failed", at.Round(time.Second), state, calls, failures)
		if r.fleet[0].Level != nil {
			line += "  level " + r.level().String()
		}
		fmt.Fprintln(r.progress, line)
	}
}
