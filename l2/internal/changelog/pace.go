package changelog

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// Each read is a request to Redis, and each instance would make one for each write. So in a fleet of more than smallFleet, an
	// instance pauses after a read that brought records, and the next read brings all that have come meanwhile. The pause
	// grows with the fleet, which then makes about 5,000 reads a second at most, until it reaches maxPause at 200 instances.
	smallFleet                 = 50
	pausePerInstance, maxPause = 200 * time.Microsecond, 40 * time.Millisecond
)

// pacer spaces out the reads of the log.
type pacer struct {
	instances atomic.Int64
	waiters   atomic.Int32
	hurry     wait.Broadcast
}

// SetFleetSize tells the reader how many instances follow the log.
func (l *Log) SetFleetSize(instances int) { l.pacer.instances.Store(int64(instances)) }

// Hurry has the log read without pauses until done is called. It is for a caller that waits for a record.
func (l *Log) Hurry() (done func()) { return l.pacer.addWaiter() }

func (p *pacer) addWaiter() (remove func()) {
	p.waiters.Add(1)
	p.hurry.Notify()
	return func() { p.waiters.Add(-1) }
}

// pauseAfter returns the pause that follows a read of so many records. There is none after a full batch, which shows that the
// reader is behind, nor after a tenth of the log's length, since the next records could be trimmed before they are read.
func (p *pacer) pauseAfter(records, logLength int) time.Duration {
	instances := p.instances.Load()
	if instances <= smallFleet || records == 0 || records >= min(ReadBatch, logLength/10) {
		return 0
	}
	return min(time.Duration(instances)*pausePerInstance, maxPause)
}

// pause waits for d, or until somebody waits for a record.
func (p *pacer) pause(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	hurry := p.hurry.Next()
	if p.waiters.Load() > 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-hurry:
	case <-ctx.Done():
	}
}
