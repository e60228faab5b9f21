package l2

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/batch"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	pipelines      = 4
	pipelineLength = 512
	queueLength    = 4096
)

// call is a caller's commands, queued for a worker. Because a worker does the
// I/O, the caller can leave on time whatever the client's own timeouts are.
type call struct {
	commands  []command
	done      chan struct{}
	abandoned atomic.Bool
}

func (c *call) size() int { return len(c.commands) }

// do runs commands within the budget. Their results may be read only if it returns nil.
func (s *Store) do(ctx context.Context, budget *wire.Budget, commands ...command) error {
	c := &call{commands: commands, done: make(chan struct{})}
	err := await(ctx, s, budget, s.calls, c, c.done)
	if err != nil {
		c.abandoned.Store(true)
	}
	return err
}

// doAnyway is do for commands that are worth running after the caller has left.
func (s *Store) doAnyway(budget *wire.Budget, commands ...command) error {
	c := &call{commands: commands, done: make(chan struct{})}
	return await(s.life, s, budget, s.calls, c, c.done)
}

// post queues commands that may as well be lost, and does not wait.
func (s *Store) post(commands ...command) {
	if len(commands) == 0 || !s.health.up() {
		return
	}
	select {
	case s.calls.In <- &call{commands: commands, done: make(chan struct{})}:
		s.calls.Ring()
	default:
	}
}

// await queues a request and waits for it until the budget is spent, the
// breaker opens or ctx ends.
func await[T any](ctx context.Context, s *Store, budget *wire.Budget, queue *batch.Queue[T], request T, done <-chan struct{}) error {
	down := s.health.downSignal()
	if closed(down) {
		return errDown
	}
	start, left := time.Now(), s.cfg.Timeout-budget.Spent
	timer, reused := s.timers.Get().(*time.Timer)
	if reused {
		timer.Reset(left)
	} else {
		timer = time.NewTimer(left)
	}
	defer func() {
		timer.Stop()
		s.timers.Put(timer)
		budget.Spent += time.Since(start)
	}()

	in := queue.In
	select {
	case in <- request:
		in = nil
		queue.Ring()
	default:
	}
	for {
		select {
		case in <- request:
			in = nil
			queue.Ring()
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-down:
			return errDown
		case <-timer.C:
			if closed(done) {
				return nil
			}
			// A call that had only the end of a budget says little, unless Redis is silent.
			if long := s.cfg.Timeout * 3 / 4; left > long || left > 0 && s.health.silence() > long {
				s.failed(errTimeout)
			}
			return errTimeout
		}
	}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (s *Store) runCalls(calls []*call) {
	commands := calls[0].commands
	if len(calls) > 1 || calls[0].abandoned.Load() {
		commands = make([]command, 0, len(calls))
		for _, c := range calls {
			if !c.abandoned.Load() {
				commands = append(commands, c.commands...)
			}
		}
	}
	_ = s.run(commands...) // each caller reads its own commands' errors
	for _, c := range calls {
		close(c.done)
	}
}

// run sends commands in one round trip, tells the breaker how that went, and returns the first error.
func (s *Store) run(commands ...command) (first error) {
	if len(commands) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	start := time.Now()
	s.send(ctx, commands)

	var unknown, resent []command
	for _, c := range commands {
		if c.script != nil && c.Err() != nil && redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			unknown, resent = append(unknown, c), append(resent, c.inFull())
		}
	}
	s.send(ctx, resent)
	for i, c := range unknown {
		c.SetVal(resent[i].Val())
		c.SetErr(resent[i].Err())
	}

	for _, c := range commands {
		if err := c.Err(); err != nil && !errors.Is(err, redis.Nil) && !wrongType(err) {
			if first == nil || isRefusal(first) {
				first = err
			}
		}
	}
	s.observe(first, time.Since(start))
	return first
}

func (s *Store) send(ctx context.Context, commands []command) {
	var err error
	switch len(commands) {
	case 0:
		return
	case 1:
		err = s.conn.Process(ctx, commands[0].Cmd)
	default:
		pipe := s.conn.Pipeline()
		for _, c := range commands {
			_ = pipe.Process(ctx, c.Cmd)
		}
		_, err = pipe.Exec(ctx)
	}
	// A hook or a failed dial can end a pipeline without marking its commands.
	for _, c := range commands {
		if err != nil && c.Err() == nil && c.Val() == nil {
			c.SetErr(err)
		}
	}
}

func wrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }
