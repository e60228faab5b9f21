package transport

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
)

// Handing a command to a worker and its reply back can take as long as the round trip to a Redis nearby, and gains nothing
// when there are no others to share a pipeline with. So a lone read goes over a direct line, on its caller's goroutine.

const (
	// A line opens after this many lone reads, and no sooner than lineRest after the last one has closed.
	readsPerLine = 64
	lineRest     = time.Second
	// A line that is idle closes after one to two times lineIdle, before any firewall forgets it.
	lineIdle = 5 * time.Second
)

var errHungUp = errors.New("the line has been closed")

// line is a connection that one caller at a time reads over. Hanging up closes it, and so frees that caller at once.
type line struct {
	client *redis.Client
	life   context.Context
	hangUp context.CancelCauseFunc
	down   <-chan struct{} // the shard's signal from before the line was opened

	// These belong to the caller who has taken the line.
	test     redis.Cmder
	pipeline pipeline // stands for the read among the lane's pipelines, so that the watchdog judges it as one of them

	used bool // lately; the lane's mutex guards it
}

// readDirectly makes a plain read over the lane's line. It reports false if the read has to be queued instead.
func (l *lane) readDirectly(ctx context.Context, r Request) (ended bool, err error) {
	sh := l.shard
	ln := l.takeLine(r.ReplyBytes)
	if ln == nil {
		return false, nil
	}
	sh.watchdog.rouse()
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { ln.hangUp(errHungUp) })()
	}
	began, start := ln.pipeline.began, sh.age()
	err = send(ln.life, ln.client, ln.test, r.Commands)
	if err != nil {
		ln.hangUp(errHungUp)
	}
	l.returnLine(ln)

	switch verdict := context.Cause(ln.life); {
	case verdict == nil:
		took := sh.age() - start
		sh.watchdog.answered(began)
		sh.measure(took, true)
		sh.t.health.latency.Observe(took)
		sh.observe(nil, ln.down)
		return true, nil
	case errors.Is(verdict, ErrTimeout), errors.Is(verdict, ErrDown):
		return true, verdict
	case ctx.Err() != nil:
		return true, ctx.Err()
	case os.IsTimeout(err):
		sh.observe(err, ln.down)
		return true, connectionError(r.Commands)
	}
	return false, nil // a worker knows what to do about a redirection, a refusal or a broken connection
}

// takeLine returns nil unless the lane is quiet and has a line.
func (l *lane) takeLine(bytes int) *line {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.open || l.crowded || len(l.queue)+len(l.pipelines) > 0 {
		return nil
	}
	ln := l.line
	if ln == nil {
		if l.loneReads++; l.loneReads == readsPerLine {
			l.shard.t.Go(l.keepLine)
		}
		return nil
	}
	if ln.life.Err() != nil {
		return nil
	}
	ln.used, ln.pipeline = true, pipeline{line: ln, bytes: bytes, began: l.shard.watchdog.now()}
	l.pipelines = append(l.pipelines, &ln.pipeline)
	return ln
}

func (l *lane) returnLine(ln *line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pipelines = slices.DeleteFunc(l.pipelines, func(p *pipeline) bool { return p == &ln.pipeline })
	l.summonLocked()
}

// keepLine opens a line, and offers it until it is hung up or idle, or the shard goes out of use.
func (l *lane) keepLine() {
	sh := l.shard
	ln := &line{down: sh.downSignal(), used: true}
	ln.life, ln.hangUp = context.WithCancelCause(sh.Life)
	if ln.client = sh.master.Single(ln.life, sh.t.IOTimeout); ln.client == nil {
		ln.hangUp(errHungUp)
		return
	}
	defer ln.client.Close()
	if !sh.master.Redirects {
		ln.test = sh.masterTest()
	}
	if ln.client.Ping(ln.life).Err() == nil {
		for l.offer(ln) && wait.Sleep(ln.life, lineIdle) {
		}
	}
	ln.hangUp(errHungUp)
	wait.Sleep(sh.Life, lineRest)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.line, l.loneReads = nil, 0
}

// offer makes ln the lane's line, and reports whether it has been used since the last time.
func (l *lane) offer(ln *line) (used bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wait.Closed(ln.down) { // it may lead to a master that has been replaced
		return false
	}
	l.line, used, ln.used = ln, ln.used, false
	return used
}
