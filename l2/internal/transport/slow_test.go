package transport

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const (
	ms    = time.Millisecond
	quick = ms / 5
)

// conditions are what a pinger meets for a while.
type conditions struct {
	reply func(n int) time.Duration // to the nth ping
	err   error
	large bool
	// coreWait is how long a goroutine that has yielded waits for a core.
	coreWait time.Duration
}

func always(d time.Duration) func(int) time.Duration { return func(int) time.Duration { return d } }

// pingerRig is a pinger with the default threshold.
type pingerRig struct {
	pinger
	changes []pace
}

func (r *pingerRig) spend(d time.Duration, c conditions) {
	pings := 0
	r.threshold, r.changed = 25*ms, func(p pace) { r.changes = append(r.changes, p) }
	r.ping = func() error { pings++; time.Sleep(c.reply(pings)); return c.err }
	r.carriesLarge = func() bool { time.Sleep(c.coreWait); return c.large }
	life, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	var running sync.WaitGroup
	running.Go(func() { r.run(life) })
	running.Wait()
}

func TestASlowShardIsReportedOnceAndSoIsItsRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r pingerRig
		slow, well := pace{true, 75 * ms}, pace{false, quick}
		for _, step := range []struct {
			length, reply time.Duration
			want          pace
			changes       int
		}{
			{time.Minute, quick, well, 0},
			{8 * time.Second, 75 * ms, slow, 1},
			{time.Hour, 75 * ms, slow, 1},
			{9 * time.Second, quick, slow, 1},
			{2 * time.Second, quick, well, 2},
			{time.Hour, quick, well, 2},
		} {
			r.spend(step.length, conditions{reply: always(step.reply)})
			if r.pace() != step.want || len(r.changes) != step.changes {
				t.Fatalf("after %v of replies in %v: %+v, with the changes %+v", step.length, step.reply, r.pace(), r.changes)
			}
		}
		if r.changes[0] != slow || r.changes[1] != well {
			t.Errorf("the changes are %+v", r.changes)
		}
	})
}

// slowFor makes the first few of each so many pings slow.
func slowFor(few, ofEach int) func(int) time.Duration {
	return func(n int) time.Duration {
		if n%ofEach < few {
			return 90 * ms
		}
		return quick
	}
}

func TestWhatIsNoSlowShard(t *testing.T) {
	for name, c := range map[string]conditions{
		"one slow reply":           {reply: slowFor(1, 100)},
		"five slow seconds":        {reply: slowFor(9, 100)},
		"just under the threshold": {reply: always(24 * ms)},
		"pings that fail":          {reply: always(time.Second), err: ErrTimeout},
		"our own large values":     {reply: always(90 * ms), large: true},
		"a busy process":           {reply: always(90 * ms), coreWait: 10 * ms},
		"a starved process":        {reply: always(900 * ms), coreWait: 100 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var r pingerRig
				if r.spend(10*time.Minute, c); len(r.changes) > 0 {
					t.Errorf("the changes are %+v", r.changes)
				}
			})
		})
	}
}

func TestASlowShardDoesNotFlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]conditions{
		"around the threshold":    {reply: func(int) time.Duration { return 21*ms + time.Duration(random.Int64N(int64(6*ms))) }},
		"every second reply":      {reply: slowFor(1, 2)},
		"eight seconds at a time": {reply: slowFor(16, 32)},
		"out of use":              {reply: always(0), err: ErrDown},
		"under large values":      {reply: always(75 * ms), large: true},
		"in a busy process":       {reply: always(75 * ms), coreWait: 10 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var r pingerRig
				r.spend(time.Minute, conditions{reply: always(75 * ms)})
				if r.spend(time.Hour, c); len(r.changes) != 1 || !r.pace().slow {
					t.Errorf("the changes are %+v", r.changes)
				}
			})
		})
	}
}

func TestOnlyOneCallersLargeRequestExcusesAPing(t *testing.T) {
	small := &call{requestBytes: 50, replyBytes: 1000}
	l := lane{pipelines: []*pipeline{{}}}
	for range PipelineLength {
		l.pipelines[0].calls = append(l.pipelines[0].calls, small)
	}
	if l.carriesLarge() {
		t.Error("small calls, which a slow Redis makes pile up, count as large")
	}
	l.pipelines = append(l.pipelines, &pipeline{calls: []*call{small, {requestBytes: 5000, replyBytes: 100_000}}})
	if !l.carriesLarge() {
		t.Error("a batch does not count as large")
	}
}
