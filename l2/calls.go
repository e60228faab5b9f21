package l2

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/batch"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	pipelineLength = 512
	pipelineBytes  = 1 << 20
	// A value over largeValue travels apart from the others, so that it holds none of them up.
	largeValue  = 64 << 10
	queueLength = 4096
)

var (
	errDown     = errors.New("redis is unavailable")
	errTimeout  = errors.New("redis did not answer in time")
	errBypassed = errors.New("redis is bypassed")
	errUnsent   = errors.New("redis has yet to get a write of this key")
)

// request is a caller's commands, and how they are to travel.
type request struct {
	commands []command
	// reads is set if the replies will be served, or are leases.
	reads bool
	// replyBytes is the size to expect of each reply.
	replyBytes int
}

// call is the part of a request that fits one pipeline to one shard. Because a
// worker does the I/O, the caller can leave on time whatever the client's own timeouts are.
type call struct {
	lane     *lane // nil if the commands' slots are out of use
	commands []command
	// places are the commands' indexes in the request; nil if the call is all of it.
	places                   []int
	requestBytes, replyBytes int
	queuedAt                 time.Duration

	ended atomic.Bool
	err   error // may be read once done is closed; if nil, so may the commands' results
	done  chan struct{}
}

func (c *call) end(err error) {
	if !c.ended.Swap(true) {
		c.err = err
		close(c.done)
	}
}

func (c *call) bytes() int { return c.requestBytes + c.replyBytes }

// do runs commands. It waits for as long as their shards keep answering, within
// ctx and the queue's bound. The results may be read only if it returns nil.
func (s *Store) do(ctx context.Context, budget *wire.Budget, commands ...command) error {
	return firstError(s.doEach(ctx, budget, commands...))
}

// doEach is do with an error for each command, or nil if none has one.
func (s *Store) doEach(ctx context.Context, budget *wire.Budget, commands ...command) []error {
	return s.perform(ctx, budget, request{commands: commands})
}

// doAnyway is do for commands that are worth running when there is no time left to wait for them.
func (s *Store) doAnyway(budget *wire.Budget, commands ...command) error {
	return firstError(s.doEachAnyway(budget, commands...))
}

func (s *Store) doEachAnyway(budget *wire.Budget, commands ...command) []error {
	if s.spent(budget) {
		s.post(commands...)
		return slices.Repeat([]error{errTimeout}, len(commands))
	}
	return s.doEach(context.Background(), budget, commands...)
}

// post queues commands that may as well be lost, and does not wait.
func (s *Store) post(commands ...command) { s.enqueue(request{commands: commands}, nil) }

// spent reports whether a silent Redis has cost the read its Timeout.
func (s *Store) spent(budget *wire.Budget) bool { return budget.Spent >= s.cfg.Timeout }

func (s *Store) perform(ctx context.Context, budget *wire.Budget, r request) (errs []error) {
	var room [1]*call
	for _, c := range s.enqueue(r, room[:0]) {
		if left := ctx.Done(); left != nil {
			select {
			case <-c.done:
			case <-left:
				c.end(ctx.Err())
			}
		}
		if <-c.done; c.err == nil {
			continue
		}
		if errors.Is(c.err, errTimeout) {
			budget.Spent = s.cfg.Timeout
		}
		if c.places == nil {
			return slices.Repeat([]error{c.err}, len(r.commands))
		}
		if errs == nil {
			errs = make([]error, len(r.commands))
		}
		for _, i := range c.places {
			errs[i] = c.err
		}
	}
	return errs
}

// enqueue splits a request into calls, queues them, and appends them to calls.
func (s *Store) enqueue(r request, calls []*call) []*call {
	if len(r.commands) == 0 {
		return calls
	}
	routes := s.routes.Load()
	if len(r.commands) == 1 {
		size := r.commands[0].size()
		c := &call{lane: routes.laneFor(r, r.commands[0], size), commands: r.commands,
			requestBytes: size, replyBytes: r.replyBytes, done: make(chan struct{})}
		c.lane.push(c)
		return append(calls, c)
	}
	byLane := map[*lane][]*call{}
	for i, command := range r.commands {
		size := command.size()
		lane := routes.laneFor(r, command, size)
		var c *call
		if earlier := byLane[lane]; len(earlier) > 0 {
			c = earlier[len(earlier)-1]
		}
		if c == nil || len(c.commands) == pipelineLength || c.bytes() >= pipelineBytes {
			c = &call{lane: lane, done: make(chan struct{})}
			byLane[lane], calls = append(byLane[lane], c), append(calls, c)
		}
		c.commands, c.places = append(c.commands, command), append(c.places, i)
		c.requestBytes += size
		c.replyBytes += r.replyBytes
	}
	for lane, calls := range byLane {
		lane.push(calls...)
	}
	return calls
}

// await queues a request for a worker that talks to the log's shard, and waits
// for it as do would.
func await[T any](ctx context.Context, s *Store, budget *wire.Budget, queue *batch.Queue[T], request T, done <-chan struct{}) error {
	shard := s.logShard()
	down := shard.downSignal()
	if wait.Closed(down) {
		return errDown
	}
	defer shard.watchdog.attend()()
	bound := time.NewTimer(s.maxQueueWait())
	defer bound.Stop()
	for in := queue.In; ; {
		select {
		case in <- request:
			in = nil
			queue.Ring()
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-down:
			budget.Spent = s.cfg.Timeout
			return errDown
		case <-bound.C:
			return wire.ErrBacklog
		}
	}
}

func firstError(errs []error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
