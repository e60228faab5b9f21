package announce

import (
	"errors"
	"time"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// retryPause follows a request that has failed.
	retryPause = 100 * time.Millisecond
	// outagePause does if Redis is out of use as well, and no change cuts it short. Each try then has the whole record.
	outagePause = 500 * time.Millisecond
)

var (
	updateScript = recordScript("update")

	errOtherRevision = errors.New("redis has another revision of the record")
)

// sender is what an instance knows of its record in Redis.
type sender struct {
	revision uint64 // of the last request
	// confirmed is set if Redis has confirmed that request, and stored unless it is known to have no record.
	confirmed, stored bool
}

// keepSending sends one request at a time, with all the changes that have piled up.
func (a *Announcer) keepSending() {
	defer close(a.stopped)
	var renew <-chan time.Time
	for checked, changed, wake := time.Now(), a.t.Changed(), a.wake; ; {
		var waiters []chan struct{}
		select {
		case first := <-a.waiters:
			waiters = append(waiters, first)
		case <-wake:
		case <-renew:
		case <-changed: // Redis may be back, or be another server
		case <-a.stop:
			return
		case <-a.t.Life.Done():
			return
		}
		for changed = a.t.Changed(); len(a.waiters) > 0 && len(waiters) < cap(a.waiters); {
			waiters = append(waiters, <-a.waiters)
		}
		if time.Since(checked) >= a.lease/4 {
			a.releaseConfirmed()
			checked = time.Now()
		}
		// It is sent even to a shard that is out of use, which may only be too slow for reads.
		err := a.send(a.t, a.lease)
		switch wake = a.wake; {
		case a.seemsDead():
			wake, renew = nil, time.After(outagePause)
		case err != nil:
			renew = time.After(retryPause)
		case a.sender.stored:
			renew = time.After(a.lease / 4)
		default:
			renew = nil
		}
		for _, sent := range waiters {
			close(sent)
		}
	}
}

// seemsDead reports whether Redis is out of use, and has not answered the last request either.
func (a *Announcer) seemsDead() bool { return a.sender.stored && !a.sender.confirmed && !a.t.Up() }

// send brings the record in Redis up to date, and gives it a lease.
func (a *Announcer) send(t *transport.Transport, lease time.Duration) error {
	err := a.request(t, lease)
	if errors.Is(err, errOtherRevision) { // it was carried out, evicted or lost
		err = a.request(t, lease)
	}
	return err
}

func (a *Announcer) request(t *transport.Transport, lease time.Duration) error {
	s := &a.sender
	a.mu.Lock()
	c := a.record.takeChange(!s.confirmed || !s.stored)
	a.mu.Unlock()
	if len(c.caches) == 0 && !s.stored {
		return nil
	}
	base, caches, terms := s.revision, "", map[string]string{}
	if s.revision++; c.whole {
		base = 0
	}
	for _, cache := range c.caches {
		caches, terms[cache] = caches+" "+cache, a.outbox.Terms(cache)
	}
	args := []any{base, s.revision, transport.Millis(lease), transport.Millis(bodyLife), caches}
	for _, i := range c.added {
		cache, _, _ := i.parse()
		args = append(args, string(i), terms[cache])
	}
	for _, i := range c.removed {
		args = append(args, string(i), "")
	}
	done, err := t.RunOne(a.command(updateScript, a.instance, args...)).Bool()
	if err == nil && !done {
		err = errOtherRevision
	}
	s.confirmed, s.stored = err == nil, err != nil || len(c.caches) > 0
	return err
}
