package guard_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a guard with a core and an optional cache, in a synctest bubble.
type rig struct {
	*testing.T
	*guard.Guard
	core, optional *feed
	traffic        sync.WaitGroup
}

func simulate(t *testing.T, cfg degrade.Config, scenario func(*rig)) {
	synctest.Test(t, func(t *testing.T) { scenario(newRig(t, cfg, slog.DiscardHandler)) })
}

func newRig(t *testing.T, cfg degrade.Config, log slog.Handler) *rig {
	g, err := guard.New(cfg, slog.New(log))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, Guard: g}
	r.core = &feed{Source: g.Source("core", false), rig: r}
	r.optional = &feed{Source: g.Source("optional", true), rig: r}
	t.Cleanup(func() {
		r.traffic.Wait()
		g.Close()
	})
	return r
}

// feed loads through one source, as package tiered does.
type feed struct {
	*guard.Source
	rig   *rig
	calls atomic.Int64
}

// pattern is a stretch of traffic in which every read is for a new key.
type pattern struct {
	perSecond int
	takes     time.Duration
	// failing is the share of loads that fail, evenly spread unless there is a seed.
	failing float64
	// seed makes arrivals and failures random.
	seed uint64
}

// callers wait for a load until their deadline, or for ever if they have none.
type callers struct {
	deadline time.Time
	offers   chan *guard.Loan
	queued   func()
}

func (c callers) Deadline() (time.Time, bool) {
	return c.deadline, c.deadline.IsZero() || time.Now().Before(c.deadline)
}

func (c callers) Offers(queued bool) <-chan *guard.Loan {
	if queued && c.queued != nil {
		c.queued()
	}
	return c.offers
}

func patient(c callers) guard.Request { return guard.Request{Priority: guard.Patient, Callers: c} }

func (f *feed) acquire(priority guard.Priority) (*guard.Permit, error) {
	if err := f.Admit(guard.Request{}); err != nil {
		return nil, err
	}
	return f.Acquire(f.rig.Context(), guard.Request{Priority: priority})
}

func (f *feed) load(takes time.Duration, outcome guard.Outcome) error {
	permit, err := f.acquire(guard.Patient)
	if errors.Is(err, degrade.ErrShed) {
		f.CountDemand("")
	}
	if err != nil {
		return err
	}
	f.calls.Add(1)
	time.Sleep(takes)
	permit.Release()
	permit.Record(outcome)
	return nil
}

// run sends traffic until it is stopped or the test ends.
func (f *feed) run(p pattern) (stop func()) {
	ctx, stop := context.WithCancel(f.rig.Context())
	random := rand.New(rand.NewPCG(p.seed, 0))
	f.rig.traffic.Go(func() {
		for n := 1.0; ctx.Err() == nil; n++ {
			gap, fails := 1.0, int(n*p.failing) > int((n-1)*p.failing)
			if p.seed != 0 {
				gap, fails = random.ExpFloat64(), random.Float64() < p.failing
			}
			outcome := guard.Succeeded
			if fails {
				outcome = guard.Failed
			}
			if p.takes == 0 && f.rig.Stats().Rate == 0 {
				_ = f.load(0, outcome)
			} else {
				f.rig.traffic.Go(func() { _ = f.load(p.takes, outcome) })
			}
			time.Sleep(time.Duration(gap * float64(time.Second) / float64(p.perSecond)))
		}
	})
	return stop
}

// trip opens the breaker, with the default settings.
func (f *feed) trip() {
	f.rig.Helper()
	for range 10 {
		f.rig.wantErr(f.load(0, guard.Failed), nil)
	}
	f.wantBreaker("open")
}

func (f *feed) wantBreaker(state string) {
	f.rig.Helper()
	if got := f.Breaker(); got != state {
		f.rig.Fatalf("the breaker is %s, want %s", got, state)
	}
}

func (f *feed) mustAcquire() *guard.Permit {
	f.rig.Helper()
	permit, err := f.acquire(guard.Patient)
	f.rig.wantErr(err, nil)
	return permit
}

func (r *rig) wantErr(got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Fatalf("got error %v, want %v", got, want)
	}
}

func (r *rig) reaches(level degrade.Level, within time.Duration) {
	r.Helper()
	for start := time.Now(); r.Level() != level; time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > within {
			r.Fatalf("the level is %v after %v, want %v; history: %+v", r.Level(), within, level, r.Stats().History)
		}
	}
}

// wantLevels requires these to be all the levels entered so far.
func (r *rig) wantLevels(want ...degrade.Level) {
	r.Helper()
	var got []degrade.Level
	for _, change := range r.Stats().History {
		got = append(got, change.To)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("levels entered: %v, want %v; history: %+v", got, want, r.Stats().History)
	}
}

func (r *rig) falls() (n int) {
	for _, change := range r.Stats().History {
		if change.To < change.From {
			n++
		}
	}
	return n
}
