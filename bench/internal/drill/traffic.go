package drill

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	zipfExponent = 1.01
	// mostInFlight bounds the reads that a stalled cache can pile up. Further ones fail at once.
	mostInFlight = 100_000
)

// underLoad calls meanwhile, and returns when the plan's last read has ended.
func (r *run) underLoad(ctx context.Context, meanwhile func()) {
	var senders sync.WaitGroup
	defer senders.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	senders.Go(func() { r.sendReads(ctx) })
	senders.Go(func() { r.sendWrites(ctx) })
	meanwhile()
	senders.Wait()
}

// sendReads keeps to a timetable of Poisson arrivals whatever becomes of earlier
// reads. The seed is fixed, so every contender gets the same reads.
func (r *run) sendReads(ctx context.Context) {
	random := rand.New(rand.NewPCG(1, 1))
	zipf := rand.NewZipf(random, zipfExponent, 1, uint64(r.Keys-1))
	nextNew, nextAbsent := int64(0), int64(r.Keys)
	var reading errgroup.Group
	reading.SetLimit(mostInFlight)
	for next := time.Duration(0); next < r.plan.length && r.sleepUntil(ctx, next); {
		existing, absent := 1.0, 0.0
		if f := r.plan.faultAt(next); f != nil {
			existing, absent = 1+f.extra, f.absent
		}
		due, m, id := next, r.fleet[random.IntN(len(r.fleet))], int64(zipf.Uint64())
		if r.capacity > 0 {
			id = nextNew % int64(r.Keys)
			nextNew++
		}
		if random.Float64()*(existing+absent) < absent {
			id = nextAbsent
			nextAbsent++
		}
		if !reading.TryGo(func() error { r.read(ctx, m, id, due); return nil }) {
			r.addRead(due, due, due+r.Deadline, failed, r.db.has(id))
		}
		next += time.Duration(random.ExpFloat64() / (float64(r.Rate) * (existing + absent)) * float64(time.Second))
	}
	_ = reading.Wait() // reads return no error
}

func (r *run) read(ctx context.Context, m *member, id int64, due time.Duration) {
	began := r.now()
	ctx, cancel := context.WithDeadline(ctx, r.start.Add(due+r.Deadline))
	defer cancel()
	good := r.db.has(id) && !r.db.isBad(id)
	v := m.read(ctx, id)
	ended := r.now()
	if r.capacity > 0 && v == answered && ended > due+r.Deadline {
		v = failed // in a brown-out, a cache gains nothing by ignoring the deadline
	}
	r.addRead(due, began, ended, v, good && !r.db.isBad(id))
}

// sendWrites writes one row at a time, hot rows most, through each instance in turn.
func (r *run) sendWrites(ctx context.Context) {
	if r.Writes == 0 {
		return
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(2, 2)), zipfExponent, 1, uint64(r.Keys/writtenEvery-1))
	period := time.Second / time.Duration(r.Writes)
	for i, next := 0, period; next < r.plan.length && r.sleepUntil(ctx, next); i++ {
		write, cancel := context.WithTimeout(ctx, r.Deadline)
		r.fleet[i%len(r.fleet)].write(write, int64(zipf.Uint64()+1)*writtenEvery-1)
		cancel()
		next = max(next+period, r.now())
	}
}
