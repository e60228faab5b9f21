package announce

import (
	"sync"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Close leaves what is still in the record to the other instances. Call it after the outbox's last flush, and before the transport closes.
//
// The transaction of an open announcement may commit at any later time, and must not be carried out before. So the record
// is renewed until the last of them has ended, over a transport of its own from reconnect.
func (a *Announcer) Close(reconnect func() (*transport.Transport, error)) {
	close(a.stop)
	<-a.stopped
	a.releaseConfirmed()

	ended := make(chan struct{})
	var renewing sync.WaitGroup
	a.mu.Lock()
	open := a.open > 0
	if open {
		renewing.Add(1)
		a.outlived = sync.OnceFunc(func() { close(ended); renewing.Wait() })
	}
	a.mu.Unlock()
	if !open {
		if a.t.Up() {
			_ = a.send(a.t, 0) // after an error, the lease that Redis has runs out
		}
		return
	}
	go func() {
		defer renewing.Done()
		t, err := reconnect()
		if err != nil {
			return
		}
		defer t.Close()
		for pause := a.lease / 4; ; pause = a.lease / 4 {
			if a.send(t, a.lease) != nil {
				pause = retryPause
			}
			if wait.For(ended, pause) {
				_ = a.send(t, 0)
				return
			}
		}
	}()
}
