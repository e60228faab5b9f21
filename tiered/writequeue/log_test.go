package writequeue_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered/writequeue"
)

// queueLog keeps the queue's lines. With a gate, it holds them up until that is opened.
type queueLog struct {
	gate *gate

	mu    sync.Mutex
	lines strings.Builder
}

func (l *queueLog) Write(line []byte) (int, error) {
	if !bytes.Contains(line, []byte("queue=")) {
		return len(line), nil
	}
	if l.gate != nil {
		l.gate.pass()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(line)
}

func (l *queueLog) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.lines.String(), part)
}

func TestBlockedLoggerHoldsUpNoWrite(t *testing.T) {
	t.Parallel()
	const rejected = 1100 // more lines than can wait
	f := newFleet(t)
	log := &queueLog{gate: f.newGate()}
	f.url, f.log = "", log // only the queue logs
	a := f.start(testConfig{URL: f.server.URL(), MaxAttempts: 1, Lease: 2 * time.Second, Apply: func(ctx context.Context, w testWrite) error {
		if w.Key == "rejected" {
			return errRejected
		}
		return f.apply(ctx, w)
	}})
	f.set(a, "rejected", count(1, rejected)...)
	f.set(a, "tea", 1)
	f.drain(a)
	f.wantApplied("tea", 1)

	changePolicy := func(policy string, want error) {
		f.must(f.server.Client().ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
		f.eventually("the policy to be noticed", func() bool { return errors.Is(a.Set(t.Context(), "jam", 1), want) })
	}
	changePolicy("allkeys-lru", writequeue.ErrEvictable)
	changePolicy("noeviction", nil)
	log.gate.open()
	f.must(a.Close())
	if kept, notices := log.count("set a write aside"), log.count("dropped log lines"); kept < 1000 || notices != 1 {
		t.Errorf("%d lines were kept, with %d notices of the others", kept, notices)
	}
}
