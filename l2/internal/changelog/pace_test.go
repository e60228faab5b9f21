package changelog

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

func TestOnlyALargeFleetThatKeepsUpPauses(t *testing.T) {
	for _, c := range []struct {
		instances, records, logLength int
		want                          time.Duration
	}{
		{2, 1, 100_000, 0},
		{50, 1, 100_000, 0},
		{100, 1, 100_000, 20 * time.Millisecond},
		{200, ReadBatch - 1, 100_000, 40 * time.Millisecond},
		{5000, 1, 100_000, 40 * time.Millisecond},
		{200, 0, 100_000, 0},
		{200, ReadBatch, 100_000, 0},
		{200, 10, 100, 0},
	} {
		var p pacer
		p.instances.Store(int64(c.instances))
		if got := p.pauseAfter(c.records, c.logLength); got != c.want {
			t.Errorf("%+v: the pause is %v", c, got)
		}
	}
}

func TestWaiterEndsThePauseAndPreventsTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		wantPause := func(want time.Duration) {
			t.Helper()
			start := time.Now()
			if p.pause(ctx, maxPause); time.Since(start) != want {
				t.Errorf("the pause took %v, want %v", time.Since(start), want)
			}
		}
		added := make(chan func(), 1)
		time.AfterFunc(time.Millisecond, func() { added <- p.addWaiter() })
		wantPause(time.Millisecond)
		remove := <-added
		wantPause(0)
		remove()
		wantPause(maxPause)
	})
}

func TestWaitForHurriesTheReaderWhileItWaits(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := follow(t, server.URL(), "a"), follow(t, server.URL(), "b")
	succeed(t, a.write("1")) // b is held in its hook
	result := make(chan error)
	go func() { result <- b.WaitFor(ctx, a.Token()) }()
	redistest.Eventually(t, "the reader is hurried", func() bool { return b.pacer.waiters.Load() == 1 })
	<-b.keys
	if succeed(t, <-result); b.pacer.waiters.Load() != 0 {
		t.Error("the reader is still hurried")
	}
}

func TestReaderInALargeFleetPausesBetweenWrites(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := follow(t, server.URL(), "a"), followWith(t, server.URL(), "b", 1000)
	b.SetFleetSize(200)
	start := time.Now()
	for i := range 6 { // each is written after the one before was read, and so takes a read of its own
		succeed(t, a.write(strconv.Itoa(i)))
		<-b.keys
	}
	if took := time.Since(start); took < 5*maxPause {
		t.Errorf("six reads took %v", took)
	}
}

func TestHeartbeatsAreFurtherApartOnlyWhileNothingHappens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := Cursor{log: new(Log), writtenAt: time.Now()}
		wantNextIn := func(want time.Duration) {
			t.Helper()
			if c.heartbeatAt = time.Now(); time.Until(c.heartbeatDue()) != want {
				t.Errorf("the next is due in %v, want %v", time.Until(c.heartbeatDue()), want)
			}
		}
		wantNextIn(heartbeatEvery)
		time.Sleep(idleAfter)
		wantNextIn(idleHeartbeatEvery)
		c.log.Recovering.Store(true)
		wantNextIn(heartbeatEvery)
	})
}
