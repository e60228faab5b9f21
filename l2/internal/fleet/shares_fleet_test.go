package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

// simFleet is real guards and the real script on a real Redis, on synctest's clock.
type simFleet struct {
	*testing.T
	cfg       degrade.Config
	instances []*simInstance
	joined    int
	running   sync.WaitGroup
	// redis runs a function outside the bubble, where sockets have the real time. The bubble's stands still meanwhile.
	redis func(func(*redis.Client))

	mu       sync.Mutex
	starts   []time.Time
	everyone []*simInstance // with those that have left
}

type simInstance struct {
	*guard.Guard
	name           string
	stop           context.CancelFunc
	demand         atomic.Int64 // loads a second
	delay          atomic.Int64 // each way
	cutOff, deaf   atomic.Bool  // reports are lost; only grants are
	asked, refused atomic.Int64
	reporter       demandReporter
	reports        atomic.Int64 // that have reached Redis
}

func simulateFleet(t *testing.T, client *redis.Client, cfg degrade.Config, scenario func(*simFleet)) {
	requests, done := make(chan func(*redis.Client)), make(chan struct{})
	defer close(requests)
	go func() {
		client.FlushAll(ctx)
		for request := range requests {
			request(client)
			done <- struct{}{}
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		f := &simFleet{T: t, cfg: cfg, redis: func(request func(*redis.Client)) { requests <- request; <-done }}
		t.Cleanup(f.running.Wait)
		scenario(f)
	})
}

// join adds an instance. One that does not lend divides the rate by the count and no more.
func (f *simFleet) join(lends bool) *simInstance {
	guard, err := guard.New(f.cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(guard.Close)
	f.joined++
	life, stop := context.WithCancel(f.Context())
	in := &simInstance{Guard: guard, name: strconv.Itoa(f.joined), stop: stop}
	in.reporter.send, in.reporter.call = f.sendFor(in), func() { f.call(in) }
	f.mu.Lock()
	f.instances, f.everyone = append(f.instances, in), append(f.everyone, in)
	f.mu.Unlock()
	f.redis(func(c *redis.Client) { c.ZAdd(ctx, ledgerMembers, redis.Z{Score: 1, Member: in.name}) })
	f.count()
	if lends {
		f.running.Go(func() { guard.ShareBudget(life, in.reporter.exchange) })
	}
	source := guard.Source("rows", false)
	f.running.Go(func() {
		for life.Err() == nil {
			demand := in.demand.Load()
			if demand > 0 {
				f.running.Go(func() { f.load(life, in, source) })
			}
			time.Sleep(time.Second / time.Duration(max(demand, 4)))
		}
	})
	return in
}

// count is the heartbeat of those that reach Redis.
func (f *simFleet) count() {
	var size int64
	f.redis(func(c *redis.Client) { size = c.ZCard(ctx, ledgerMembers).Val() })
	for _, in := range f.instances {
		if !in.cutOff.Load() {
			in.SetInstances(int(size))
		}
	}
}

// call is the record in the log that calls for reports.
func (f *simFleet) call(from *simInstance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, in := range f.everyone {
		if !from.cutOff.Load() && !in.cutOff.Load() && !in.deaf.Load() {
			in.reporter.called()
		}
	}
}

func (f *simFleet) sendFor(in *simInstance) func(context.Context, wire.ShareReport) (shareReply, error) {
	return func(_ context.Context, report wire.ShareReport) (grant shareReply, err error) {
		time.Sleep(time.Duration(in.delay.Load()))
		if in.cutOff.Load() {
			return grant, context.DeadlineExceeded
		}
		now := time.Now()
		in.reports.Add(1)
		f.redis(func(c *redis.Client) { grant, err = exchangeAt(c, now, in.name, report) })
		if err != nil {
			f.Error(err)
		}
		time.Sleep(time.Duration(in.delay.Load()))
		if in.deaf.Load() {
			return shareReply{}, context.DeadlineExceeded
		}
		return grant, err
	}
}

func (f *simFleet) load(life context.Context, in *simInstance, source *guard.Source) {
	in.asked.Add(1)
	permit, err := source.Acquire(life, guard.Request{Priority: guard.Patient})
	if err != nil {
		in.refused.Add(1)
		return
	}
	f.mu.Lock()
	f.starts = append(f.starts, time.Now())
	f.mu.Unlock()
	permit.Release()
	permit.Record(guard.Succeeded)
}

// watch lets time pass, and requires all the while that the shares add up to no more than the rate.
func (f *simFleet) watch(d time.Duration) (largest float64) {
	f.Helper()
	for range d / (50 * time.Millisecond) {
		time.Sleep(50 * time.Millisecond)
		synctest.Wait()
		shares, sum := make([]float64, len(f.instances)), 0.0
		for i, in := range f.instances {
			shares[i] = in.Stats().Share
			sum += shares[i]
		}
		if sum > f.cfg.Rate*(1+1e-9) || slices.Min(shares) <= 0 {
			f.Fatalf("at %s the shares %.1f add up to %.1f of %v", time.Now().Format("04:05.000"), shares, sum, f.cfg.Rate)
		}
		largest = max(largest, slices.Max(shares))
	}
	return largest
}

func (f *simFleet) wantWithinBudget() {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	excess := 0.0
	for i, start := range f.starts {
		excess = max(0, excess-f.cfg.Rate*start.Sub(f.starts[max(i-1, 0)]).Seconds()) + 1
		if excess > float64(f.cfg.Burst)+0.001 {
			f.Fatalf("the loads up to %s are %.1f above the rate, with a Burst of %d", start.Format("04:05.000"), excess, f.cfg.Burst)
		}
	}
}

func TestSharesFollowDemand(t *testing.T) {
	client := redistest.Start(t).Client()
	for _, size := range []int{2, 10, 200} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			simulateFleet(t, client, degrade.Config{Rate: 500, Burst: 500}, func(f *simFleet) {
				for range size {
					f.join(true)
					time.Sleep(time.Millisecond)
				}
				for _, hot := range f.instances[:2] {
					for _, in := range f.instances {
						in.demand.Store(int64(40 / size / 4 * 4))
					}
					hot.demand.Store(360)
					f.watch(10 * time.Second)
					refused, asked, history := hot.refused.Load(), hot.asked.Load(), hot.Stats().History
					if refused*20 > asked || len(history) > 0 {
						f.Errorf("%d of %d loads were refused; changes of level: %+v", refused, asked, history)
					}
					f.Logf("%d of %d loads were refused", refused, asked)
				}
				f.wantWithinBudget()
			})
		})
	}
}

func (f *simFleet) reportsDuring(d time.Duration) (reports int64) {
	f.Helper()
	for _, in := range f.instances {
		reports -= in.reports.Load()
	}
	f.watch(d)
	for _, in := range f.instances {
		reports += in.reports.Load()
	}
	return reports
}

func TestCalmFleetReportsRarelyAndYetLendsPromptly(t *testing.T) {
	const size = 10
	simulateFleet(t, redistest.Start(t).Client(), degrade.Config{Rate: 500, Burst: 500}, func(f *simFleet) {
		for range size {
			f.join(true).demand.Store(8)
			time.Sleep(time.Millisecond)
		}
		for _, hot := range f.instances[:2] {
			f.watch(5 * time.Second)
			if got := f.reportsDuring(2 * calmReportEvery); got > 2*size {
				f.Errorf("%d calm instances made %d reports in %v", size, got, 2*calmReportEvery)
			}
			hot.demand.Store(200)
			if f.watch(1500 * time.Millisecond); hot.Stats().Share < 200 || hot.refused.Load() > 0 {
				f.Errorf("the busy instance has a share of %v, and %d refusals", hot.Stats().Share, hot.refused.Load())
			}
			hot.demand.Store(8)
		}
		f.wantWithinBudget()
	})
}

func TestNewcomerToACalmFleetSoonHasItsShare(t *testing.T) {
	simulateFleet(t, redistest.Start(t).Client(), degrade.Config{Rate: 300, Burst: 300}, func(f *simFleet) {
		f.join(true)
		f.join(true)
		f.watch(5100 * time.Millisecond)
		f.join(true)
		f.watch(500 * time.Millisecond)
		for _, in := range f.instances {
			if share := in.Stats().Share; share != 100 {
				f.Errorf("instance %s has a share of %v", in.name, share)
			}
		}
		f.watch(500 * time.Millisecond)
		if got := f.reportsDuring(5 * time.Second); got != 0 {
			f.Errorf("the fleet has not calmed down again: %d reports", got)
		}
	})
}

func TestInstanceThatMissedTheCallIsCalledAgain(t *testing.T) {
	simulateFleet(t, redistest.Start(t).Client(), degrade.Config{Rate: 200, Burst: 200}, func(f *simFleet) {
		hot, idle := f.join(true), f.join(true)
		f.watch(time.Second)
		idle.cutOff.Store(true)
		hot.demand.Store(150)
		f.watch(time.Second)
		idle.cutOff.Store(false)
		if f.watch(calledFor + time.Second); hot.Stats().Share < 150 {
			f.Errorf("the busy instance has a share of %v", hot.Stats().Share)
		}
	})
}

func TestFloodOnOneInstanceLeavesTheOthersWhatTheyUse(t *testing.T) {
	simulateFleet(t, redistest.Start(t).Client(), degrade.Config{Rate: 400, Burst: 400}, func(f *simFleet) {
		flooded, busy, idle, earlier := f.join(true), f.join(true), f.join(true), f.join(false)
		flooded.demand.Store(1000)
		busy.demand.Store(110)
		earlier.demand.Store(75)
		f.watch(10 * time.Second)
		if flooded.Level() != degrade.Error || busy.Level() != degrade.Normal || busy.refused.Load() > 0 {
			f.Errorf("flooded: %+v\nbusy, with %d refusals: %+v", flooded.Stats(), busy.refused.Load(), busy.Stats())
		}
		if floor := idle.Stats().Share; floor != 10 {
			f.Errorf("the idle instance has %v, want a tenth of an equal share", floor)
		}

		for _, in := range f.instances {
			in.cutOff.Store(true)
		}
		f.watch(3 * time.Second)
		for _, in := range f.instances {
			if share := in.Stats().Share; share != 100 {
				f.Errorf("without Redis instance %s has %v, want an equal share", in.name, share)
			}
		}
		f.wantWithinBudget()
	})
}

func TestNewcomersLeaveRoomForAnInstanceThatIsCutOff(t *testing.T) {
	simulateFleet(t, redistest.Start(t).Client(), degrade.Config{Rate: 100, Burst: 100}, func(f *simFleet) {
		away := f.join(true)
		f.join(true)
		f.watch(time.Second)
		away.cutOff.Store(true)
		f.watch(2 * time.Second)
		for range 4 {
			f.join(true).demand.Store(100)
			time.Sleep(500 * time.Millisecond)
			f.watch(2 * time.Second)
		}
		for _, in := range f.instances {
			in.cutOff.Store(true)
		}
		f.watch(5 * time.Second)
	})
}

func TestFleetStaysWithinItsRateThroughRandomFaults(t *testing.T) {
	client := redistest.Start(t).Client()
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulateFleet(t, client, degrade.Config{Rate: 100, Burst: 20}, func(f *simFleet) {
				random := rand.New(rand.NewPCG(seed, 0))
				for i := range 3 + random.IntN(4) {
					f.join(i < 3 || random.IntN(2) == 0)
				}
				lent := false
				for range 120 {
					f.disturb(random)
					largest := f.watch(time.Duration(1+random.IntN(20)) * 50 * time.Millisecond)
					lent = lent || largest > 1.5*f.cfg.Rate/float64(f.instances[0].Stats().Instances)
				}
				if f.wantWithinBudget(); !lent {
					f.Error("nothing was ever lent")
				}
			})
		})
	}
}

func (f *simFleet) disturb(random *rand.Rand) {
	in := f.instances[random.IntN(len(f.instances))]
	switch random.IntN(16) {
	case 0:
		in.cutOff.Store(true)
	case 1:
		in.deaf.Store(true)
	case 2:
		in.delay.Store(int64(random.IntN(700)) * int64(time.Millisecond))
	case 3:
		for _, in := range f.instances {
			in.cutOff.Store(true)
		}
	case 4:
		f.redis(func(c *redis.Client) { c.Del(ctx, ledgerKey) })
	case 5: // a failover to a replica that lags
		var snapshot map[string]string
		f.redis(func(c *redis.Client) { snapshot = c.HGetAll(ctx, ledgerKey).Val() })
		f.watch(time.Duration(random.IntN(20)) * 50 * time.Millisecond)
		snapshot["server"] = "0123"
		f.redis(func(c *redis.Client) { c.Del(ctx, ledgerKey); c.HSet(ctx, ledgerKey, snapshot) })
	case 6:
		f.heal()
		if len(f.instances) < 10 {
			f.join(random.IntN(4) > 0)
		}
	case 7: // one leaves, and the others believe the smaller count after a while
		if len(f.instances) > 3 {
			in.stop()
			f.instances = slices.DeleteFunc(f.instances, func(other *simInstance) bool { return other == in })
			f.redis(func(c *redis.Client) { c.ZRem(ctx, ledgerMembers, in.name) })
			f.watch(5 * time.Second)
			f.heal()
		}
	case 8, 9, 10:
		f.heal()
	case 11, 12, 13:
		for _, other := range f.instances {
			other.demand.Store(0)
		}
		in.demand.Store(150)
	default:
		in.demand.Store(int64(random.IntN(100)))
	}
}

func (f *simFleet) heal() {
	for _, in := range f.instances {
		in.cutOff.Store(false)
		in.deaf.Store(false)
		in.delay.Store(0)
	}
	f.count()
}
