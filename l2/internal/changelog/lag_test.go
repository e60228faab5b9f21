package changelog

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

func wantLagSince(t *testing.T, r *reader, since time.Time) {
	t.Helper()
	if least, lag := time.Since(since), r.Lag(); lag < least {
		t.Errorf("the lag is %v, though nothing has been heard for %v", lag, least)
	}
}

func TestLagOfAReaderThatIsHeldUpCountsFromTheWriteThatItHasNotApplied(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := follow(t, server.URL(), "a"), follow(t, server.URL(), "b")
	succeed(t, a.write("first"))
	time.Sleep(wire.LagThreshold / 2) // b is held in its hook, with a reply that was complete when it came
	succeed(t, a.write("second"))
	written := time.Now()
	time.Sleep(wire.LagThreshold)
	wantLagSince(t, b, written)

	<-b.keys
	redistest.Eventually(t, "the reply is applied", func() bool { return b.Status().Received > 0 })
	if time.Sleep(50 * time.Millisecond); b.Status().Received == 1 {
		wantLagSince(t, b, written)
	}
	<-b.keys
	redistest.Eventually(t, "the lag ends", func() bool { return b.Lag() == 0 })
}

func TestLagGrowsDuringARecoveryThoughTheLogIsRead(t *testing.T) {
	t.Parallel()
	a := follow(t, redistest.Start(t).URL(), "a")
	succeed(t, a.Do(func(*Cursor) error { a.Recovering.Store(true); return nil }))
	began := time.Now()
	wantLagSince(t, a, began)
	time.Sleep(wire.LagThreshold)
	wantLagSince(t, a, began)
	a.Recovering.Store(false)
	redistest.Eventually(t, "the lag ends", func() bool { return a.Lag() == 0 })
}
