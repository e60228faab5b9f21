package writequeue

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

const maxReasonBytes = 2048

// consumer competes for one partition and, while it has the lease, works
// through it. A write leaves the stream only when it is applied or set aside.
type consumer[K comparable, V any] struct {
	queue     *Queue[K, V]
	config    *Config[K, V]
	partition *partition

	lease      *lease
	retryDelay time.Duration // the last pause after a failure; zero if the write has not failed here

	// Whether the last line logged about Redis, and about Apply, was a failure. Only changes are logged.
	redisFailing, applyFailing bool
}

func newConsumer[K comparable, V any](q *Queue[K, V], p *partition) *consumer[K, V] {
	return &consumer[K, V]{queue: q, config: &q.config, partition: p}
}

func (c *consumer[K, V]) log(level slog.Level, message string, args ...any) {
	c.queue.log.Log(context.Background(), level, message, append([]any{"partition", c.partition.index}, args...)...)
}

func (c *consumer[K, V]) run() {
	for c.awaitLease() {
		err := c.serve()
		c.lease.release()
		switch {
		case c.queue.open.Err() != nil:
			return
		case errors.Is(err, tiered.ErrClosed):
			c.log(slog.LevelError, "write queue stops consuming: its cache was closed first")
			return
		}
		c.log(slog.LevelWarn, "write queue lost a partition", "error", err)
		wait.Sleep(c.queue.open, c.config.Lease/10)
	}
}

// awaitLease tries to take the partition's lease until it succeeds, and reports false if the queue closes first. All
// tries use one lease ID, because a request whose reply was lost may have taken the lease.
func (c *consumer[K, V]) awaitLease() bool {
	open, id := c.queue.open, rand.Text()
	for open.Err() == nil {
		if c.queue.fitness.Load().consumes {
			var err error
			c.lease, err = acquire(open, c.partition, id, c.config.Lease)
			c.noteRedis(err)
			if err == nil {
				return true
			}
		}
		wait.Sleep(open, c.config.Lease/10)
	}
	return false
}

// serve returns when the lease is lost or the queue closes. Closing does not end
// the lease, so that no successor starts before Apply has returned.
func (c *consumer[K, V]) serve() error {
	ctx, cancel := context.WithCancel(c.lease.held)
	defer cancel()
	defer context.AfterFunc(c.queue.open, cancel)()
	c.retryDelay = 0
	for ctx.Err() == nil {
		if f := c.queue.fitness.Load(); !f.consumes {
			return f.refusal
		}
		reply, err := c.runWithRetry(ctx, beginScript).StringSlice()
		if err != nil {
			return err
		}
		if len(reply) == 0 {
			c.awaitWrite(ctx)
		} else if err := c.handle(ctx, parseMessage(reply)); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// awaitWrite polls. A blocking read would take a connection for each partition
// from a pool that may be the cache's, and can stay on a former master in silence.
func (c *consumer[K, V]) awaitWrite(ctx context.Context) {
	p := c.partition
	for {
		select {
		case <-p.wake:
			return
		case <-ctx.Done():
			return
		case <-time.After(c.config.PollInterval):
		}
		if length, err := p.length(ctx); err != nil || length > 0 {
			return
		}
	}
}

// handle makes one attempt at a write, and records the outcome.
func (c *consumer[K, V]) handle(ctx context.Context, m message) error {
	if m.attempts >= c.config.MaxAttempts {
		// The last attempt's consumer died, perhaps after the database had committed the write.
		if err := c.invalidate(m); err != nil {
			return err
		}
		return c.setAside(ctx, m)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	outcome := c.attempt(ctx, m)
	switch {
	case outcome.cacheErr != nil:
		return outcome.cacheErr
	case outcome.err == nil:
		return c.acknowledge(ctx, m)
	case ctx.Err() != nil:
		return context.Cause(ctx) // the lease was lost or the queue is closing, so the attempt does not count
	}
	if !outcome.transient {
		m.attempts++
	}
	m.reason = outcome.err.Error()
	m.reason = m.reason[:min(len(m.reason), maxReasonBytes)]
	if m.attempts >= c.config.MaxAttempts {
		return c.setAside(ctx, m)
	}
	return c.backOff(ctx, m)
}

func (c *consumer[K, V]) acknowledge(ctx context.Context, m message) error {
	if c.applyFailing {
		c.log(slog.LevelInfo, "write queue applies writes again")
	}
	c.applyFailing, c.retryDelay = false, 0
	if err := c.runWithRetry(ctx, acknowledgeScript, m.id, m.size()).Err(); err != nil {
		// The lease may be lost. If this process was paused just before it stored the value, it may have overwritten a
		// newer one from the next consumer.
		return errors.Join(err, c.invalidate(m))
	}
	return nil
}

func (c *consumer[K, V]) backOff(ctx context.Context, m message) error {
	if !c.applyFailing {
		c.log(slog.LevelWarn, "write queue is retrying a write", "sequence", m.sequence(), "error", m.reason)
	}
	c.applyFailing = true
	c.retryDelay = min(max(2*c.retryDelay, c.config.RetryDelay), maxRetryDelay)
	if err := c.runWithRetry(ctx, failScript, m.id, m.attempts, m.reason).Err(); err != nil {
		return err
	}
	wait.Sleep(ctx, c.retryDelay)
	return nil
}

func (c *consumer[K, V]) setAside(ctx context.Context, m message) error {
	c.retryDelay = 0
	err := c.runWithRetry(ctx, setAsideScript, m.id, m.attempts, m.reason).Err()
	if err == nil {
		c.log(slog.LevelError, "write queue set a write aside", "sequence", m.sequence(), "attempts", m.attempts, "error", m.reason)
	}
	return err
}

// runWithRetry repeats a script until it succeeds or ctx ends. It tries once even if ctx has already ended, so that a
// write applied during Close is acknowledged and not applied again.
func (c *consumer[K, V]) runWithRetry(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	for {
		cmd := c.lease.run(context.WithoutCancel(ctx), script, args...)
		err := cmd.Err()
		c.noteRedis(err)
		if err == nil || !wait.Sleep(ctx, redisRetryDelay) {
			return cmd
		}
	}
}

func (c *consumer[K, V]) noteRedis(err error) {
	failing := err != nil && !errors.Is(err, redis.Nil) && !errors.Is(err, errLeaseLost)
	if failing == c.redisFailing || c.queue.open.Err() != nil {
		return
	}
	if c.redisFailing = failing; failing {
		c.log(slog.LevelWarn, "write queue cannot use Redis", "error", err)
	} else {
		c.log(slog.LevelInfo, "write queue uses Redis again")
	}
}
