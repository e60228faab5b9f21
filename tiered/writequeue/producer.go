package writequeue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

var errLate = errors.New("the write reached Redis after its deadline")

// producer sends this instance's writes to one partition, one at a time and numbered, so that Redis can tell a repeated
// or delayed request from a new write. It sends from a goroutine of its own, so that a caller can return at its
// deadline even if the Redis client ignores contexts.
type producer struct {
	partition *partition
	id        string
	maxWrites int
	maxBytes  int64
	requests  chan request
	stopped   chan struct{}
	lastError atomic.Pointer[error]

	// Only run's goroutine uses these.
	count      int64
	redisClock int64 // as last read, in microseconds; zero at first
	readAt     time.Time
}

type request struct {
	ctx     context.Context
	message message
	result  chan error
}

func newProducer(p *partition, maxWrites int, maxBytes int64) *producer {
	return &producer{
		partition: p, id: rand.Text(), maxWrites: maxWrites, maxBytes: maxBytes,
		requests: make(chan request), stopped: make(chan struct{}),
	}
}

// submit hands a write to the producer's goroutine and waits for the result. ctx must have a deadline, after which
// Redis refuses the write.
func (p *producer) submit(ctx context.Context, m message) error {
	r := request{ctx, m, make(chan error, 1)}
	select {
	case p.requests <- r:
	case <-p.stopped:
		return tiered.ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("not queued: earlier writes are still waiting for Redis: %w", ctx.Err())
	}
	select {
	case err := <-r.result:
		return err
	case <-ctx.Done():
		return p.unconfirmed(ctx)
	}
}

func (p *producer) unconfirmed(ctx context.Context) error {
	err := fmt.Errorf("no confirmation from Redis, so the write may or may not be queued: %w", ctx.Err())
	if cause := p.lastError.Load(); cause != nil && *cause != nil {
		return fmt.Errorf("%w (last error: %s)", err, (*cause).Error())
	}
	return err
}

func (p *producer) run(open context.Context) {
	defer close(p.stopped)
	for open.Err() == nil {
		select {
		case r := <-p.requests:
			r.result <- p.deliver(r.ctx, r.message)
		case <-open.Done():
		}
	}
}

func (p *producer) deliver(ctx context.Context, m message) error {
	p.count++
	for late := 0; ; {
		err := p.send(ctx, m)
		p.lastError.Store(&err)
		switch {
		case err == nil, errors.Is(err, ErrFull), isRefusal(err):
			return err
		case errors.Is(err, errLate) && late == 0:
			late++ // our idea of Redis's clock was missing or behind, and is now right
		case !wait.Sleep(ctx, redisRetryDelay):
			return p.unconfirmed(ctx)
		}
	}
}

func (p *producer) send(ctx context.Context, m message) error {
	var reply []string
	conn := p.partition.conn
	err := try(ctx, conn, func(ctx context.Context) (err error) {
		reply, err = enqueueScript.Run(ctx, conn, p.partition.keys,
			p.id, p.count, p.redisDeadline(ctx), p.maxWrites, p.maxBytes, formatVersion, m.op, m.key, m.value, m.zones).StringSlice()
		return err
	})
	if err != nil {
		return err
	}
	p.redisClock, _ = strconv.ParseInt(reply[1], 10, 64)
	p.readAt = time.Now()
	switch reply[0] {
	case verdictFull:
		return fmt.Errorf("partition %d: %w", p.partition.index, ErrFull)
	case verdictLate:
		return errLate
	}
	p.partition.wake.Ring()
	return nil
}

// redisDeadline converts ctx's deadline to Redis's clock as it was last read, so the two clocks need not agree. It errs
// early, so that no write is queued after its caller has timed out. Before the first reading it returns 0, which Redis
// refuses as late in a reply that gives its time.
func (p *producer) redisDeadline(ctx context.Context) int64 {
	if p.redisClock == 0 {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return p.redisClock + deadline.Sub(p.readAt).Microseconds()
}
