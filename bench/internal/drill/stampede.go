package drill

import (
	"context"
	"sync"
	"time"
)

const (
	stampedeCallers = 1000
	stampedeLoad    = 100 * time.Millisecond
	stampedeRounds  = 5
	roundLength     = 500 * time.Millisecond
)

// round is one stampede.
type round struct {
	loads int
	// lastWaiter is from the end of the last load until the last caller had its answer.
	lastWaiter time.Duration
}

func stampedePlan(Settings) plan {
	const length = stampedeRounds * roundLength
	return plan{episodes: []episode{{to: length}}, length: length}
}

func (r *run) driveStampede(ctx context.Context) {
	r.db.setLatency(stampedeLoad)
	for i := range stampedeRounds {
		if !r.sleepUntil(ctx, time.Duration(i)*roundLength+roundLength/2) {
			return
		}
		r.rounds = append(r.rounds, r.stampede(ctx, int64(i)))
	}
}

func (r *run) stampede(ctx context.Context, id int64) round {
	var callers sync.WaitGroup
	var due time.Duration
	gate, before := make(chan struct{}), r.db.queries.Load()
	for i := range stampedeCallers {
		callers.Go(func() {
			<-gate
			r.read(ctx, r.fleet[i%len(r.fleet)], id, due)
		})
	}
	due = r.now()
	close(gate)
	callers.Wait()
	loadEnded := r.start.Add(due)
	if at := r.db.repliedAt.Load(); at != nil && at.After(loadEnded) {
		loadEnded = *at
	}
	return round{loads: int(r.db.queries.Load() - before), lastWaiter: time.Since(loadEnded)}
}
