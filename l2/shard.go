package l2

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// tripFailures round trips that fail in a row put a shard out of use.
const tripFailures = 3

// shard is one master, the calls on their way to it, and whether it is in use.
// Requests can put it out of use. Only a probe and a check bring it back.
type shard struct {
	store              *Store
	master             *redisconn.Master
	addr               string
	client, bulkClient redisconn.Sender
	born               time.Time
	// life ends when the store closes, or the master has no slots left.
	life   context.Context
	retire context.CancelFunc

	// Writes do not queue behind reads, so that a lease is filled before it runs out.
	reads, writes, bulk lane
	watchdog            watchdog
	watch               watch
	roundTrip           atomic.Int64
	tag                 atomic.Pointer[string] // ends a key that belongs to this shard
	server              atomic.Pointer[string] // the id that a Cluster master last gave, checked or not

	down     atomic.Pointer[chan struct{}] // closed while the shard is out of use
	failures atomic.Uint64
	streak   atomic.Int32 // of failed round trips
	// The versions of the routes in which it last gained slots, and was last checked.
	gained, checked atomic.Uint64
	checking        sync.Mutex // held during a check
	wake            chan struct{}

	mu        sync.Mutex // guards the rest, and orders the changes of down
	announced bool       // its absence has been logged
	err       error
}

func (s *Store) newShard(master *redisconn.Master) *shard {
	sh := &shard{
		store: s, master: master, addr: master.Addr, born: time.Now(), wake: make(chan struct{}, 1),
		client: master.Within(s.ioTimeout), bulkClient: master.Within(s.maxQueueWait()),
	}
	sh.life, sh.retire = context.WithCancel(s.life)
	sh.watchdog.shard, sh.watchdog.alarm = sh, make(chan struct{}, 1)
	for _, l := range sh.lanes() {
		l.shard, l.bell = sh, make(chan struct{}, 1)
	}
	down := make(chan struct{})
	close(down)
	sh.down.Store(&down)
	sh.tag.Store(new(""))
	return sh
}

func (sh *shard) start() {
	sh.store.workers.Go(sh.watchdog.run)
	sh.store.workers.Go(sh.tend)
	sh.store.workers.Go(func() {
		<-sh.life.Done()
		sh.mu.Lock()
		sh.shut(errDown)
		sh.mu.Unlock()
		sh.endWatch()
	})
}

func (sh *shard) lanes() [3]*lane { return [...]*lane{&sh.reads, &sh.writes, &sh.bulk} }

func (sh *shard) age() time.Duration { return time.Since(sh.born) }

// keyOn returns a key with the given name in the lowest of the shard's slots.
func (sh *shard) keyOn(name string) string { return sh.store.cfg.Prefix + ":#" + name + *sh.tag.Load() }

func (sh *shard) downSignal() chan struct{} { return *sh.down.Load() }

func (sh *shard) up() bool { return !wait.Closed(sh.downSignal()) }

// observe records the outcome of a round trip that began when the shard had the given down signal.
func (sh *shard) observe(err error, down <-chan struct{}) {
	if err == nil {
		if sh.streak.Load() != 0 {
			sh.streak.Store(0)
		}
		return
	}
	_, moved := redis.IsMovedError(err)
	switch {
	case sh.life.Err() != nil:
	case isRefusal(err):
		if redis.HasErrorPrefix(err, "CROSSSLOT") {
			sh.store.oneServer.Store(false) // there are shards behind the one address
		}
		sh.store.refused(err)
	default:
		sh.failed(err)
		// A failure from before an outage says nothing of the shard since, nor does a slot that has left it.
		if !moved && !wait.Closed(down) && sh.streak.Add(1) >= tripFailures {
			sh.markDown(err)
		}
	}
}

func (sh *shard) failed(err error) {
	sh.store.health.failures.Add(1)
	sh.blame(err)
}

// blame records a failure that the store has counted already.
func (sh *shard) blame(err error) {
	sh.failures.Add(1)
	sh.mu.Lock()
	sh.err = err
	sh.mu.Unlock()
	sh.store.health.note(err)
	signal(sh.store.reroute)
}

// shut needs mu.
func (sh *shard) shut(cause error) {
	if sh.up() {
		close(sh.downSignal())
	}
	if !errors.Is(cause, errTimeout) {
		cause = errDown
	}
	for _, l := range sh.lanes() {
		l.close(cause)
	}
}

func (sh *shard) markDown(cause error) {
	s := sh.store
	sh.mu.Lock()
	sh.shut(cause)
	news := !sh.announced && sh.life.Err() == nil
	sh.announced = true
	sh.mu.Unlock()
	switch {
	case !news:
	case sh == s.logShard():
		s.logger.Warn("Redis is unavailable; serving from L1 and the database", "address", sh.addr, "error", cause)
	default:
		s.logger.Warn("A Redis shard is unavailable; serving its keys from L1 and the database", "address", sh.addr, "error", cause)
	}
	s.reportReachable()
}

// recheck puts the shard out of use until it has passed a probe and a check.
func (sh *shard) recheck(cause error) {
	sh.failed(cause)
	sh.markDown(cause)
}

func (sh *shard) markUp() {
	s := sh.store
	sh.mu.Lock()
	if sh.up() || sh.life.Err() != nil {
		sh.mu.Unlock()
		return
	}
	sh.streak.Store(0)
	sh.watchdog.answeredAt.Store(sh.watchdog.clock.Load())
	for _, l := range sh.lanes() {
		l.reopen()
	}
	sh.down.Store(new(make(chan struct{})))
	missed := sh.announced
	sh.announced = false
	sh.mu.Unlock()
	switch {
	case sh == s.logShard():
		s.logger.Info("Redis is in use", "address", sh.addr)
	case missed:
		s.logger.Info("A Redis shard is in use again", "address", sh.addr)
	}
	s.reportReachable()
	s.outbox.signal()
	if sh.checked.Load() < sh.gained.Load() {
		s.workers.Go(sh.checkGainedSlots)
	}
}

func (sh *shard) status() wire.Shard {
	status := wire.Shard{Address: sh.addr, Up: sh.up(), Failures: sh.failures.Load()}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.err != nil {
		status.LastError = sh.err.Error()
	}
	return status
}
