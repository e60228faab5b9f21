package transport

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	pingEvery = 500 * time.Millisecond
	// A shard becomes slow when slowPings of its last keptPings have reached the threshold, and is well again after
	// wellPings in a row under four fifths of it. The gap between the two keeps a borderline shard from flapping.
	keptPings, slowPings, wellPings = 16, 12, 20
	ticksPerThreshold               = 5
)

// pace is how quickly a shard answers.
type pace struct {
	slow bool
	// roundTrip is the median of the recent pings, and zero before the first.
	roundTrip time.Duration
}

// pinger finds out whether a shard that answers is slow. It times pings of its own, because the time of any other
// request also depends on its size, or on how long it was told to block.
type pinger struct {
	threshold time.Duration
	// ping returns an error at once if the shard is out of use.
	ping func() error
	// carriesLarge reports whether a large value or batch of this process is under way, which can hold a ping up.
	carriesLarge func() bool
	// changed is called when the shard becomes slow, and when it is well again.
	changed func(pace)

	latest atomic.Pointer[pace]

	// The rest belongs to the goroutine of run.
	recent     []time.Duration // oldest first
	quickInRow int
}

func (sh *Shard) initPinger() {
	p := &sh.pinger
	p.threshold, p.changed = sh.t.Config.Timeout/4, sh.logPace
	p.carriesLarge = func() bool { return sh.reads.carriesLarge() || sh.writes.carriesLarge() || sh.bulk.busy() }
	p.ping = func() error {
		if !sh.Up() {
			return ErrDown
		}
		return sh.ping()
	}
}

func (sh *Shard) logPace(p pace) {
	subject := "Redis"
	if sh.t.Clustered() {
		subject = "A Redis shard"
	}
	logger := sh.t.Logger.With("address", sh.Addr, "round_trip", p.roundTrip.Round(10*time.Microsecond))
	if p.slow {
		logger.Warn(subject+" is slow; writes, and reads that miss L1, wait for it", "threshold", sh.pinger.threshold)
	} else {
		logger.Info(subject + " is no longer slow")
	}
}

func (p *pinger) pace() pace {
	if latest := p.latest.Load(); latest != nil {
		return *latest
	}
	return pace{}
}

func (p *pinger) run(life context.Context) {
	for wait.Sleep(life, pingEvery) {
		if took, ok := p.timePing(); ok {
			p.record(took)
		}
	}
}

// timePing reports false if the ping failed, or if it reached the threshold and this process may be to blame.
func (p *pinger) timePing() (took time.Duration, ok bool) {
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		began := time.Now()
		err = p.ping()
		took = time.Since(began)
	}()
	blamed := p.timeBlamedOnRedis(done)
	<-done
	return took, err == nil && (took < p.threshold || blamed >= p.threshold)
}

// timeBlamedOnRedis waits in ticks until done is closed or the threshold is reached, and adds up the ticks in which only
// Redis can have held up the reply. It yields its core after each, as the reader of the reply must queue for one too.
// A tick that ends late shows that this process is busy, and does not count.
func (p *pinger) timeBlamedOnRedis(done <-chan struct{}) (blamed time.Duration) {
	tick := max(p.threshold/ticksPerThreshold, time.Millisecond)
	for last := time.Now(); blamed < p.threshold && !wait.For(done, tick); {
		runtime.Gosched()
		excused, now := p.carriesLarge(), time.Now()
		if passed := now.Sub(last); passed < 2*tick && !excused {
			blamed += passed
		}
		last = now
	}
	return blamed
}

func (p *pinger) record(took time.Duration) {
	p.recent = append(p.recent[max(0, len(p.recent)+1-keptPings):], took)
	if p.quickInRow++; took >= p.threshold*4/5 {
		p.quickInRow = 0
	}
	sorted := slices.Sorted(slices.Values(p.recent))
	underThreshold, _ := slices.BinarySearch(sorted, p.threshold)

	was := p.pace()
	now := pace{slow: len(sorted)-underThreshold >= slowPings, roundTrip: sorted[len(sorted)/2]}
	if was.slow && !now.slow && p.quickInRow < wellPings {
		return // it keeps the round trip for which it was last found slow
	}
	p.latest.Store(&now)
	if now.slow != was.slow {
		p.changed(now)
	}
}
