package l2

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	ticksPerTimeout = 10
	// shortRequest is what passes a socket at once, so that no time goes on moving it.
	shortRequest = 32 << 10
)

// watchdog judges, while callers wait for a shard, whether it has gone silent.
//
// Time that this process spends waiting for a core is no evidence against Redis. So the
// watchdog has a clock of its own: before each tick it queues for a core, as a worker with
// a reply does, and however long that takes, the tick counts for two at most.
type watchdog struct {
	shard      *shard
	clock      atomic.Int64
	answeredAt atomic.Int64 // when a round trip last ended within Timeout
	attendees  atomic.Int32 // those who wait outside the lanes
	pinging    atomic.Bool
	awake      atomic.Bool
	alarm      chan struct{}

	// The rest belongs to the watchdog's goroutine.
	advances              uint64
	advancedAt, dialledAt time.Duration
}

func (w *watchdog) now() time.Duration { return time.Duration(w.clock.Load()) }

// answered takes note of a round trip that has just ended, and reports whether it was in time.
func (w *watchdog) answered(began time.Duration) bool {
	now := w.now()
	inTime := now-began < w.shard.store.cfg.Timeout
	if inTime {
		w.answeredAt.Store(int64(now))
	}
	return inTime
}

// attend keeps the watchdog awake until leave is called.
func (w *watchdog) attend() (leave func()) {
	w.attendees.Add(1)
	w.rouse()
	return func() { w.attendees.Add(-1) }
}

func (w *watchdog) rouse() {
	if !w.awake.Load() && !w.awake.Swap(true) {
		signal(w.alarm)
	}
}

func (w *watchdog) needed() bool {
	sh := w.shard
	return w.attendees.Load() > 0 || sh.reads.busy() || sh.writes.busy() || sh.bulk.busy()
}

func (w *watchdog) run() {
	life, tick := w.shard.life, w.shard.store.cfg.Timeout/ticksPerTimeout
	for {
		select {
		case <-w.alarm:
		case <-life.Done():
			return
		}
		w.answeredAt.Store(w.clock.Load())
		w.readMeter()
		for last := time.Now(); wait.Sleep(life, tick); {
			runtime.Gosched()
			now := time.Now()
			w.clock.Add(int64(min(now.Sub(last), 2*tick)))
			last = now
			if !w.needed() {
				break
			}
			w.judge(tick)
		}
		if w.awake.Store(false); w.needed() {
			w.rouse()
		}
	}
}

func (w *watchdog) readMeter() {
	meter := w.shard.master.Meter
	if meter == nil {
		return
	}
	if advances := meter.Advances(); advances != w.advances {
		w.advances, w.advancedAt = advances, w.now()
	}
	if meter.Dialling() {
		w.dialledAt = w.now()
	}
}

func (w *watchdog) judge(tick time.Duration) {
	sh, s := w.shard, w.shard.store
	if !sh.up() {
		return
	}
	w.readMeter()
	now, timeout := w.now(), s.cfg.Timeout
	unanswered, still := now-time.Duration(w.answeredAt.Load()), now-w.advancedAt
	// Bytes on their way excuse late answers for a while, but not a Redis that is late with all of them.
	if unanswered >= timeout && (still >= timeout || unanswered >= s.ioTimeout) {
		sh.recheck(errTimeout)
		return
	}
	if unanswered >= 2*tick && !w.pinging.Swap(true) {
		s.workers.Go(w.ping)
	}
	// One connection can be dead among live ones, as when a firewall has forgotten it.
	nothingMoves := sh.master.Meter != nil && still >= timeout && now-w.dialledAt >= timeout
	overdue := func(p *pipeline) bool {
		return now-p.began >= s.maxQueueWait() || now-p.began >= timeout && nothingMoves && p.bytes <= shortRequest
	}
	for _, l := range sh.lanes() {
		l.expire(sh.age() - s.maxQueueWait())
		for range l.giveUp(overdue) {
			sh.failed(errTimeout)
		}
	}
}

// ping tells a silent shard from one that is busy with a long request of ours.
func (w *watchdog) ping() {
	defer w.pinging.Store(false)
	sh := w.shard
	ctx, cancel := context.WithTimeout(sh.life, sh.store.ioTimeout)
	defer cancel()
	began := w.now()
	err := sh.master.Persist(func() error { return sh.client.Process(ctx, redis.NewStatusCmd(ctx, "ping")) })
	if err == nil || isRefusal(err) {
		w.answered(began)
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
