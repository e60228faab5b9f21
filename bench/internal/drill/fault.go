package drill

import (
	"context"
	"time"
)

const (
	slowdown    = 40
	surgeFactor = 5
	floodFactor = 2
)

// fault is something that goes wrong for a while. Any of its fields may be zero.
type fault struct {
	begin, end func(*run)
	// endsLeases is set if loads under way when the fault begins cannot store in Redis.
	endsLeases bool
	// extra and absent are further reads of existing and of absent rows, as multiples of the rate.
	extra, absent float64
}

var (
	absentFlood = fault{absent: floodFactor}
	surge       = fault{extra: surgeFactor - 1}
	redisFrozen = fault{endsLeases: true, begin: func(r *run) { r.redis.Freeze() }, end: func(r *run) { r.redis.Thaw() }}
	redisKilled = fault{endsLeases: true, begin: func(r *run) { r.redis.Kill() }, end: func(r *run) { r.redis.Restart() }}
	redisFlush  = fault{endsLeases: true, begin: func(r *run) {
		if err := r.redis.Client().FlushAll(context.Background()).Err(); err != nil {
			r.host.Fatalf("flushing Redis: %v", err)
		}
	}}
	databaseSlow = fault{
		begin: func(r *run) { r.db.setLatency(slowdown * r.DBLatency) },
		end:   func(r *run) { r.db.setLatency(r.DBLatency) },
	}
	databaseDown = fault{begin: func(r *run) { r.db.down.Store(true) }, end: func(r *run) { r.db.down.Store(false) }}
	oneBadRow    = fault{begin: func(r *run) { r.db.hasBadRow.Store(true) }, end: func(r *run) { r.db.hasBadRow.Store(false) }}
	bothDown     = fault{
		endsLeases: true,
		begin:      func(r *run) { databaseDown.begin(r); redisKilled.begin(r) },
		end:        func(r *run) { databaseDown.end(r); redisKilled.end(r) },
	}
)

// episode is a fault and its place in the run.
type episode struct {
	fault
	from, to time.Duration
}

// plan is a run's timetable. Its episodes are in order and do not overlap.
type plan struct {
	episodes []episode
	length   time.Duration
}

func (p plan) faultAt(at time.Duration) *fault {
	for i := range p.episodes {
		if e := &p.episodes[i]; at >= e.from && at < e.to {
			return &e.fault
		}
	}
	return nil
}

func (p plan) timeInFault() (sum time.Duration) {
	for _, e := range p.episodes {
		sum += e.to - e.from
	}
	return sum
}

// inflict runs one episode at its time. It ends the fault even if ctx ends first.
func (r *run) inflict(ctx context.Context, e episode) {
	if !r.sleepUntil(ctx, e.from) {
		return
	}
	if e.endsLeases {
		for _, m := range r.instances() {
			m.faultAt.Store(time.Now().UnixNano())
		}
	}
	if e.begin != nil {
		e.begin(r)
	}
	r.sleepUntil(ctx, e.to)
	if e.end != nil {
		e.end(r)
	}
}
