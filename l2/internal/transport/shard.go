package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

// tripFailures round trips that fail in a row put a shard out of use.
const tripFailures = 3

// Shard is one master, the calls on their way to it, and whether it is in use.
// Any request can put it out of use. Only a probe and a check bring it back.
type Shard struct {
	Addr string
	// Life ends when the transport closes, or the master has no slots left.
	Life context.Context
	// ServerID is the replication id that a Cluster master last gave. Whoever learns it stores it here.
	ServerID atomic.Pointer[string]

	t                  *Transport
	master             *redisconn.Master
	client, bulkClient redisconn.Sender
	born               time.Time
	retire             context.CancelFunc

	// Writes do not queue behind reads, so that a lease is filled before it runs out. bulk is for large values.
	reads, writes, bulk lane
	watchdog            watchdog
	watch               watch
	pinger              pinger
	roundTrip           atomic.Int64
	hashTag             atomic.Pointer[string] // puts a key that ends with it on this shard

	down      atomic.Pointer[chan struct{}] // closed while the shard is out of use
	failures  atomic.Uint64
	lastError atomic.Pointer[timedError]
	streak    atomic.Int32 // of failed round trips
	// gained is the revision of the routes in which the shard last gained slots, and checked the one in which it was last checked.
	gained, checked atomic.Uint64
	checking        sync.Mutex // held during a check

	mu           sync.Mutex // guards outageLogged, and orders the changes of down
	outageLogged bool
}

func (t *Transport) newShard(master *redisconn.Master) *Shard {
	sh := &Shard{
		t: t, master: master, Addr: master.Addr, born: time.Now(),
		client: master.Within(t.IOTimeout), bulkClient: master.Within(t.maxQueueWait()),
	}
	sh.Life, sh.retire = context.WithCancel(t.Life)
	sh.watchdog.shard, sh.watchdog.alarm = sh, wait.NewBell()
	sh.initPinger()
	for _, l := range sh.lanes() {
		l.shard, l.bell = sh, wait.NewBell()
	}
	down := make(chan struct{})
	close(down)
	sh.down.Store(&down)
	sh.hashTag.Store(new(""))
	return sh
}

func (sh *Shard) start() {
	sh.t.Go(sh.watchdog.run)
	sh.t.Go(sh.keepInUse)
	sh.t.Go(func() { sh.pinger.run(sh.Life) })
	sh.t.Go(func() {
		<-sh.Life.Done()
		sh.mu.Lock()
		sh.endCallsLocked(ErrDown)
		sh.mu.Unlock()
		sh.endWatch()
	})
}

func (sh *Shard) lanes() [3]*lane { return [...]*lane{&sh.reads, &sh.writes, &sh.bulk} }

func (sh *Shard) age() time.Duration { return time.Since(sh.born) }

// Key returns a key with the given name in the lowest of the shard's slots.
func (sh *Shard) Key(name string) string {
	return sh.t.Config.Prefix + ":#" + name + *sh.hashTag.Load()
}

// HasLog reports whether the log's slot is on this shard.
func (sh *Shard) HasLog() bool { return sh == sh.t.LogShard() }

func (sh *Shard) downSignal() chan struct{} { return *sh.down.Load() }

// Up reports whether the shard is in use.
func (sh *Shard) Up() bool { return !wait.Closed(sh.downSignal()) }

// observe records the outcome of a round trip. down is the signal that the shard had when the round trip began.
func (sh *Shard) observe(err error, down <-chan struct{}) {
	if err == nil {
		if sh.streak.Load() != 0 {
			sh.streak.Store(0)
		}
		return
	}
	_, moved := redis.IsMovedError(err)
	switch {
	case sh.Life.Err() != nil:
	case IsRefusal(err):
		if redis.HasErrorPrefix(err, "CROSSSLOT") {
			sh.t.oneServer.Store(false)
		}
		sh.t.noteRefusal(err)
	default:
		sh.noteFailure(err)
		// A failure from before an outage says nothing of the shard since, nor does a slot that has left it.
		if !moved && !wait.Closed(down) && sh.streak.Add(1) >= tripFailures {
			sh.markDown(err)
		}
	}
}

// noteFailure counts a failure, and has a Cluster asked whether the shard has another master now.
func (sh *Shard) noteFailure(err error) {
	failure := &timedError{err, time.Now()}
	sh.failures.Add(1)
	sh.lastError.Store(failure)
	sh.t.health.failures.Add(1)
	sh.t.health.lastError.Store(failure)
	sh.t.routing.stale.Ring()
}

// Fail puts the shard out of use until it has passed a probe and a check.
func (sh *Shard) Fail(cause error) {
	sh.noteFailure(cause)
	sh.markDown(cause)
}

func (sh *Shard) endCallsLocked(cause error) {
	if sh.Up() {
		close(sh.downSignal())
	}
	if !errors.Is(cause, ErrTimeout) {
		cause = ErrDown
	}
	for _, l := range sh.lanes() {
		l.close(cause)
	}
}

func (sh *Shard) markDown(cause error) {
	sh.mu.Lock()
	sh.endCallsLocked(cause)
	news := !sh.outageLogged && sh.Life.Err() == nil
	sh.outageLogged = true
	sh.mu.Unlock()
	switch {
	case !news:
	case sh.HasLog():
		sh.t.Logger.Warn("Redis is unavailable; serving from L1 and the database", "address", sh.Addr, "error", cause)
	default:
		sh.t.Logger.Warn("A Redis shard is unavailable; serving its keys from L1 and the database", "address", sh.Addr, "error", cause)
	}
	sh.t.reportChange(sh.HasLog())
}

func (sh *Shard) markUp() {
	sh.mu.Lock()
	if sh.Up() || sh.Life.Err() != nil {
		sh.mu.Unlock()
		return
	}
	sh.streak.Store(0)
	sh.watchdog.answeredAt.Store(sh.watchdog.clock.Load())
	for _, l := range sh.lanes() {
		l.reopen()
	}
	sh.down.Store(new(make(chan struct{})))
	wasOut := sh.outageLogged
	sh.outageLogged = false
	sh.mu.Unlock()
	switch {
	case sh.HasLog():
		sh.t.health.contacted.Store(true)
		sh.t.Logger.Info("Redis is in use", "address", sh.Addr)
	case wasOut:
		sh.t.Logger.Info("A Redis shard is in use again", "address", sh.Addr)
	}
	sh.t.reportChange(sh.HasLog())
	if sh.checked.Load() < sh.gained.Load() {
		sh.t.Go(sh.checkGainedSlots)
	}
}
