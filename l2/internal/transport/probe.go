package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// A shard that is out of use again within relapseWithin of a probe waits longer for each next one, between these bounds.
	minProbePause, maxProbePause = 100 * time.Millisecond, 800 * time.Millisecond
	relapseWithin                = 2 * time.Second
)

// keepInUse watches the shard while it is in use, and probes and checks it while it is not.
func (sh *Shard) keepInUse() {
	t := sh.t
	var pause time.Duration
	var passedAt time.Time // of the last probe; zero if it failed
	for sh.Life.Err() == nil {
		changed, up, hasLog := t.Changed(), sh.Up(), sh.HasLog()
		var err error
		switch {
		// The reads of the log are its shard's watch. The other shards wait for that one, which tells which entries are valid.
		case hasLog && up, !hasLog && !t.health.contacted.Load():
			wait.Until(sh.Life, changed)
		case up:
			err = sh.keepWatch()
		default:
			if pause = min(max(2*pause, minProbePause), maxProbePause); time.Since(passedAt) < relapseWithin {
				wait.Sleep(sh.Life, pause)
			} else {
				pause = 0
			}
			if err, passedAt = sh.probe(), (time.Time{}); err == nil {
				err, passedAt = sh.checkAndUse(), time.Now()
			}
		}
		if err != nil && sh.Life.Err() == nil {
			if sh.Fail(err); !up && passedAt.IsZero() {
				wait.Sleep(sh.Life, minProbePause)
			}
		}
	}
}

// probe opens a new watch, and requires the master to answer within Timeout once connected.
func (sh *Shard) probe() error {
	ctx, cancel := context.WithTimeout(sh.Life, sh.t.IOTimeout)
	defer cancel()
	defer sh.watchdog.attend()()
	err := sh.master.Persist(func() error {
		sh.watch.replace(sh.master.Reserve(sh.t.IOTimeout))
		// Unlike PING, a read of a key fails while the Cluster is down.
		if err := sh.readOnWatch(ctx, redis.NewCmd(ctx, "type", sh.Key(watchKey))); !IsRefusal(err) {
			return err
		}
		return nil
	})
	if sh.Life.Err() != nil {
		sh.endWatch()
	}
	if err != nil {
		return err
	}
	if err := sh.ping(); err != nil { // this one may have to connect, so only the next is timed
		return err
	}
	began, start := sh.watchdog.now(), sh.age()
	if err := sh.ping(); err != nil {
		return err
	}
	if !sh.watchdog.answered(began) {
		return ErrTimeout
	}
	sh.measure(sh.age()-start, true)
	return nil
}

func (sh *Shard) ping() error {
	ctx, cancel := context.WithTimeout(sh.Life, sh.t.IOTimeout)
	defer cancel()
	return sh.master.Persist(func() error { return sh.client.Process(ctx, redis.NewStatusCmd(ctx, "ping")) })
}

func (sh *Shard) checkAndUse() error {
	sh.checking.Lock()
	hadLog, err := sh.HasLog(), sh.checkLocked()
	sh.checking.Unlock()
	if err == nil && hadLog == sh.HasLog() { // the log's shard gets another check than the rest
		sh.markUp()
	}
	return err
}

// checkLocked lets the slots that the shard has now be read, if it passes the check.
func (sh *Shard) checkLocked() error {
	revision := sh.t.RoutesRevision()
	err := sh.t.check(sh)
	if err == nil {
		sh.checked.Store(revision)
	}
	return err
}

// checkGainedSlots checks a shard that has been given slots while in use. Its other slots are read meanwhile.
func (sh *Shard) checkGainedSlots() {
	sh.checking.Lock()
	defer sh.checking.Unlock()
	if !sh.Up() || sh.checked.Load() >= sh.gained.Load() {
		return
	}
	if err := sh.checkLocked(); err != nil && sh.Life.Err() == nil {
		sh.Fail(err)
	}
}

// GoBetweenChecks runs work in the background, and no check of the shard until it is done.
// It does nothing if a check, or earlier work, is under way.
func (sh *Shard) GoBetweenChecks(work func()) {
	if sh.checking.TryLock() {
		sh.t.Go(func() {
			defer sh.checking.Unlock()
			work()
		})
	}
}
