package transport

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	ticksPerTimeout = 10
	// A request of up to shortRequest bytes fits a socket's buffer, so its size cannot explain a late reply.
	shortRequest = 32 << 10
)

// watchdog judges, while callers wait for a shard, whether it has gone silent.
//
// Time that this process spends waiting for a core is no evidence against Redis. So the
// watchdog has a clock of its own, which advances in ticks of a tenth of Timeout. It yields
// its core before each tick, and however late it gets one back, the clock gains two ticks at most.
type watchdog struct {
	shard      *Shard
	clock      atomic.Int64
	answeredAt atomic.Int64 // when a round trip last ended within Timeout
	attendees  atomic.Int32 // callers who wait for the shard, but not in a lane
	pinging    atomic.Bool
	awake      atomic.Bool
	alarm      wait.Bell

	// The rest belongs to the watchdog's goroutine.
	advances              uint64
	advancedAt, dialledAt time.Duration
}

func (w *watchdog) now() time.Duration { return time.Duration(w.clock.Load()) }

// answered takes note of a round trip that has just ended, and reports whether it was in time.
func (w *watchdog) answered(began time.Duration) bool {
	now := w.now()
	inTime := now-began < w.shard.t.Config.Timeout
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
		w.alarm.Ring()
	}
}

func (w *watchdog) needed() bool {
	sh := w.shard
	return w.attendees.Load() > 0 || sh.reads.busy() || sh.writes.busy() || sh.bulk.busy()
}

func (w *watchdog) run() {
	life, tick := w.shard.Life, w.shard.t.Config.Timeout/ticksPerTimeout
	for wait.Until(life, w.alarm) {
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
	sh, t := w.shard, w.shard.t
	if !sh.Up() {
		return
	}
	w.readMeter()
	now, timeout := w.now(), t.Config.Timeout
	unanswered, still := now-time.Duration(w.answeredAt.Load()), now-w.advancedAt
	// Bytes on their way excuse late answers for a while, but not a Redis that is late with all of them.
	if unanswered >= timeout && (still >= timeout || unanswered >= t.IOTimeout) {
		sh.Fail(ErrTimeout)
		return
	}
	if unanswered >= 2*tick && !w.pinging.Swap(true) {
		t.Go(w.ping)
	}
	// One connection can be dead among live ones, as when a firewall has forgotten it.
	nothingMoves := sh.master.Meter != nil && still >= timeout && now-w.dialledAt >= timeout
	overdue := func(p *pipeline) bool {
		return now-p.began >= t.maxQueueWait() || now-p.began >= timeout && nothingMoves && p.bytes <= shortRequest
	}
	for _, l := range sh.lanes() {
		for range l.giveUp(overdue) {
			sh.noteFailure(ErrTimeout)
		}
	}
}

// ping tells a silent shard from one that is busy with a long request of ours.
func (w *watchdog) ping() {
	defer w.pinging.Store(false)
	began := w.now()
	if err := w.shard.ping(); err == nil || IsRefusal(err) {
		w.answered(began)
	}
}
