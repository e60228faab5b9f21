package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// PipelineLength is the most commands in a pipeline.
	PipelineLength = 512
	// PipelineBytes is the size at which a pipeline takes no more.
	PipelineBytes = 1 << 20
	// LargeValue is the size above which a value travels apart from the others, so that it holds none of them up.
	LargeValue = 64 << 10
)

// Why a command got no reply.
var (
	ErrDown    = errors.New("redis is unavailable")
	ErrTimeout = errors.New("redis did not answer in time")
)

// Request is a caller's commands, and how they are to travel.
type Request struct {
	Commands []Command
	// Reads is set if the replies will be served, or are leases.
	Reads bool
	// ReplyBytes is the size to expect of each reply.
	ReplyBytes int
}

// Errors says for each command of a request why it got no reply, and is nil if all got one.
// A command that has an error here must not be read, since a worker may still be writing to it.
type Errors []error

// At returns the error of the command at index i.
func (errs Errors) At(i int) error {
	if errs == nil {
		return nil
	}
	return errs[i]
}

// First returns the first error.
func (errs Errors) First() error { return cmp.Or(errs...) }

// call is the part of a request that fits one pipeline to one shard.
type call struct {
	commands []Command
	// indexes are those of the commands in the request; nil if the call is all of it.
	indexes                  []int
	requestBytes, replyBytes int
	queuedAt                 time.Duration

	ended atomic.Bool
	err   error // may be read once done is closed; if nil, so may the commands' replies
	done  chan struct{}
}

func (c *call) end(err error) {
	if !c.ended.Swap(true) {
		c.err = err
		close(c.done)
	}
}

func (c *call) bytes() int { return c.requestBytes + c.replyBytes }

// Send queues a request and waits for the replies, for as long as the shards keep answering and ctx lasts.
// A shard that is out of use gives ErrDown at once. A timeout is noted in attempt.
func (t *Transport) Send(ctx context.Context, attempt *wire.Attempt, r Request) (errs Errors) {
	if l := t.directLane(r); l != nil && ctx.Err() == nil {
		if ended, err := l.readDirectly(ctx, r); ended && err != nil {
			attempt.TimedOut = attempt.TimedOut || errors.Is(err, ErrTimeout)
			return Errors{err}
		} else if ended {
			return nil
		}
	}
	var room [1]*call
	for _, c := range t.enqueue(r, room[:0]) {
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
		if errors.Is(c.err, ErrTimeout) {
			attempt.TimedOut = true
		}
		if c.indexes == nil {
			return slices.Repeat(Errors{c.err}, len(r.Commands))
		}
		if errs == nil {
			errs = make(Errors, len(r.Commands))
		}
		for _, i := range c.indexes {
			errs[i] = c.err
		}
	}
	return errs
}

// directLane returns the lane of a request that is one plain read of a small value, and otherwise nil.
func (t *Transport) directLane(r Request) *lane {
	if !r.Reads || len(r.Commands) != 1 || r.ReplyBytes > shortRequest || !isPlainRead(r.Commands[0]) {
		return nil
	}
	if l := t.routing.current.Load().laneFor(r, r.Commands[0], 0); l != nil && l == &l.shard.reads {
		return l
	}
	return nil
}

// Do is Send for commands that are no part of a read.
func (t *Transport) Do(ctx context.Context, commands ...Command) Errors {
	return t.Send(ctx, new(wire.Attempt), Request{Commands: commands})
}

// Ask is Do for one command. The result has either its reply, or why none came.
func (t *Transport) Ask(ctx context.Context, c Command) *redis.Cmd {
	if err := t.Do(ctx, c).First(); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return c.Cmd
}

// Post queues commands that may as well be lost, and does not wait.
func (t *Transport) Post(commands ...Command) { t.enqueue(Request{Commands: commands}, nil) }

// enqueue splits a request into calls, queues them, and appends them to calls.
func (t *Transport) enqueue(r Request, calls []*call) []*call {
	routes := t.routing.current.Load()
	switch len(r.Commands) {
	case 0:
		return calls
	case 1:
		c := &call{commands: r.Commands, requestBytes: r.Commands[0].size(), replyBytes: r.ReplyBytes, done: make(chan struct{})}
		routes.laneFor(r, r.Commands[0], c.requestBytes).push(c)
		return append(calls, c)
	}
	byLane := map[*lane][]*call{}
	for i, command := range r.Commands {
		size := command.size()
		lane := routes.laneFor(r, command, size)
		var c *call
		if earlier := byLane[lane]; len(earlier) > 0 {
			c = earlier[len(earlier)-1]
		}
		if c == nil || len(c.commands) == PipelineLength || c.bytes() >= PipelineBytes {
			c = &call{done: make(chan struct{})}
			byLane[lane], calls = append(byLane[lane], c), append(calls, c)
		}
		c.commands, c.indexes = append(c.commands, command), append(c.indexes, i)
		c.requestBytes += size
		c.replyBytes += r.ReplyBytes
	}
	for lane, calls := range byLane {
		lane.push(calls...)
	}
	return calls
}

// Submit puts a request in the queue of another part's worker, which sends it to the log's shard and then closes done.
// It waits as Send does. For work in the background it waits for IOTimeout instead, whether or not the shard is in use.
func Submit[T any](ctx context.Context, t *Transport, queue chan<- T, request T, done <-chan struct{}, background bool) error {
	var down <-chan struct{}
	limit := t.IOTimeout
	if sh := t.LogShard(); !background {
		if down, limit = sh.downSignal(), t.maxQueueWait(); wait.Closed(down) {
			return ErrDown
		}
		defer sh.watchdog.attend()()
	}
	bound := time.NewTimer(limit)
	defer bound.Stop()
	for {
		select {
		case queue <- request:
			queue = nil
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-down:
			return ErrDown
		case <-bound.C:
			return wire.ErrBacklog
		}
	}
}
