package announce

import (
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Close leaves what is still in the record to the other instances. Call it after the outbox's last flush, and before
// the transport closes. It returns how many items are in neither Redis's record nor the outbox.
//
// The transaction of an open announcement may commit at any later time, and must not be carried out before. So the record
// is renewed until the last of them has ended, over a transport of its own from reconnect.
func (a *Announcer) Close(reconnect func() (*transport.Transport, error)) (unannounced int) {
	close(a.stop)
	<-a.stopped
	a.releaseConfirmed()

	ended, done := make(chan struct{}), make(chan struct{})
	var lease time.Duration
	a.mu.Lock()
	if a.open > 0 {
		lease, a.outlived = a.lease, func() { close(ended); <-done }
	}
	unannounced = len(a.record.holders)
	for _, items := range a.unconfirmed.items {
		unannounced -= len(items)
	}
	a.mu.Unlock()

	if !a.seemsDead() && a.send(a.t, lease) == nil {
		unannounced = 0
	}
	if lease > 0 {
		go func() {
			defer close(done)
			if t, err := reconnect(); err == nil {
				defer t.Close()
				a.renewUntil(t, ended)
			}
		}()
	}
	return unannounced
}

// renewUntil lets the lease lapse at once when ended is closed. After an error, the lease that Redis has runs out.
func (a *Announcer) renewUntil(t *transport.Transport, ended <-chan struct{}) {
	for pause := retryPause; !wait.For(ended, pause); {
		if pause = a.lease / 4; a.send(t, a.lease) != nil {
			pause = retryPause
		}
	}
	_ = a.send(t, 0)
}
