package transport

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// A lane refuses requests once it holds this much, and calls that have waited this long.
	maxQueuedCommands = 1 << 18
	maxQueuedBytes    = 256 << 20
	minQueueWait      = 5 * time.Second

	// A lane has a pipeline under way for each pipelineEvery of the round trip, within these bounds.
	minPipelines, maxPipelines = 4, 32
	pipelineEvery              = time.Millisecond
)

func (t *Transport) maxQueueWait() time.Duration { return max(minQueueWait, 2*t.Config.Timeout) }

// lane is a queue of calls to one shard, and the workers that send them in
// pipelines, as many at a time as have piled up.
type lane struct {
	shard *Shard
	bell  wait.Bell // wakes an idle worker

	mu              sync.Mutex // guards the rest
	open            bool
	queue           []*call
	commands, bytes int         // in the queue
	pipelines       []*pipeline // under way, and still waited for
	workers, idle   int
	summoned        bool // a worker is about to take from the queue
	crowded         bool // the last pipeline had several calls, or overlapped another
	sentAt          time.Duration
	line            *line // nil while there is none: see direct.go
	loneReads       int   // that have found none
}

// pipeline is the calls of one round trip.
type pipeline struct {
	calls []*call
	line  *line         // in place of calls, for a direct read
	bytes int           // of the requests and the expected replies
	began time.Duration // by the watchdog's clock
}

func (p *pipeline) end(err error) {
	if p.line != nil {
		p.line.hangUp(err)
	}
	for _, c := range p.calls {
		c.end(err)
	}
}

// push queues all of the calls or ends them all. A nil lane ends them with ErrDown.
func (l *lane) push(calls ...*call) {
	err := ErrDown
	if l != nil {
		err = l.admit(calls)
	}
	if err == nil {
		l.shard.watchdog.rouse()
		return
	}
	for _, c := range calls {
		c.end(err)
	}
}

func (l *lane) admit(calls []*call) error {
	now := l.shard.age()
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.open:
		return ErrDown
	case l.commands >= maxQueuedCommands || l.bytes >= maxQueuedBytes:
		return wire.ErrBacklog
	}
	for _, c := range calls {
		c.queuedAt = now
		l.commands += len(c.commands)
		l.bytes += c.requestBytes
	}
	l.queue = append(l.queue, calls...)
	l.summonLocked()
	return nil
}

func (l *lane) popLocked() *call {
	c := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	l.commands -= len(c.commands)
	l.bytes -= c.requestBytes
	return c
}

func (l *lane) width() int {
	if l == &l.shard.bulk {
		return minPipelines
	}
	return l.shard.width()
}

func (l *lane) needsWorkerLocked() bool {
	return !l.summoned && len(l.queue) > 0 && len(l.pipelines) < l.width()
}

// summonLocked wakes or starts a worker, if the queue needs one.
func (l *lane) summonLocked() {
	switch {
	case !l.needsWorkerLocked():
	case l.idle > 0:
		l.idle--
		l.summoned = true
		l.bell.Ring()
	case l.workers < 2*l.width(): // some may be stuck with pipelines that were given up
		l.workers++
		l.summoned = true
		l.shard.t.Go(l.work)
	}
}

func (l *lane) work() {
	var commands []Command
	for p := new(pipeline); ; {
		l.letCallsGather()
		if commands = l.take(p, commands[:0]); len(commands) > 0 {
			if l.shard.exchange(commands, l) == nil {
				p.end(nil)
			} else {
				for _, c := range p.calls {
					c.end(connectionError(c.commands))
				}
			}
			clear(commands)
		}
		if l.rest(p) && !wait.Until(l.shard.Life, l.bell) {
			return
		}
	}
}

// letCallsGather delays a worker a little when that is likely to give it a fuller pipeline.
func (l *lane) letCallsGather() {
	l.mu.Lock()
	full, crowded, underWay, sentAt := l.commands >= PipelineLength, l.crowded, len(l.pipelines), l.sentAt
	l.mu.Unlock()
	switch {
	case full:
	case underWay >= max(minPipelines, l.width()/2):
		// Pipelines that all left together would have the next caller wait a whole round trip for one.
		time.Sleep(sentAt + pipelineEvery - l.shard.age())
	case crowded:
		// A worker runs right after the caller that woke it, ahead of others who are about to call.
		runtime.Gosched()
	}
}

// take fills p from the queue, and appends its commands to commands.
func (l *lane) take(p *pipeline, commands []Command) []Command {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 && len(commands) < PipelineLength && p.bytes < PipelineBytes {
		if c := l.popLocked(); !c.ended.Load() {
			p.calls, commands = append(p.calls, c), append(commands, c.commands...)
			p.bytes += c.bytes()
		}
	}
	if len(commands) > 0 {
		p.began, l.sentAt = l.shard.watchdog.now(), l.shard.age()
		l.pipelines = append(l.pipelines, p)
		l.crowded = len(p.calls) > 1 || len(l.pipelines) > 1
	}
	l.summoned = false
	l.summonLocked()
	return commands
}

// rest empties p, and reports whether its worker is now idle.
func (l *lane) rest(p *pipeline) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pipelines = slices.DeleteFunc(l.pipelines, func(other *pipeline) bool { return other == p })
	clear(p.calls)
	*p = pipeline{calls: p.calls[:0]}
	if l.needsWorkerLocked() {
		l.summoned = true
		return false
	}
	l.idle++
	return true
}

func (l *lane) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue)+len(l.pipelines) > 0
}

// carriesLarge reports whether a call is under way that is large by itself, as a batch can be.
func (l *lane) carriesLarge() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.pipelines, func(p *pipeline) bool {
		return slices.ContainsFunc(p.calls, func(c *call) bool { return c.bytes() > shortRequest })
	})
}

// giveUp ends the calls that have queued for too long and the pipelines that are overdue, and returns how many pipelines those were.
func (l *lane) giveUp(overdue func(*pipeline) bool) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 && l.shard.age()-l.queue[0].queuedAt > l.shard.t.maxQueueWait() {
		l.popLocked().end(wire.ErrBacklog)
	}
	l.pipelines = slices.DeleteFunc(l.pipelines, func(p *pipeline) bool {
		if !overdue(p) {
			return false
		}
		p.end(ErrTimeout)
		count++
		return true
	})
	l.summonLocked()
	return count
}

func (l *lane) reopen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = true
}

// close ends every call with err. A reply that comes later is never used.
func (l *lane) close(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = false
	if l.line != nil {
		l.line.hangUp(err)
	}
	for len(l.queue) > 0 {
		l.popLocked().end(err)
	}
	for _, p := range l.pipelines {
		p.end(err)
	}
	l.pipelines = nil
}
