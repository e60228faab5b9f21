// Package announce keeps in Redis the keys that an instance is about to invalidate, so that another invalidates them if it dies.
//
// Each open call of Write has an [Announcement] (announcement.go). What they hold together is the instance's record (record.go).
// One goroutine sends the record's changes and renews its lease (send.go). Every heartbeat shows the leases of all
// records, and another goroutine carries out those that have lapsed (carry.go). close.go keeps the record of a closed instance.
//
// A record's head is the field "announced1:<instance>" of the shared state, and its body is the Redis key
// "<prefix>:#{<prefix>}:announced1:<instance>". The head names the caches, which are cleared if Redis has evicted the body.
// If it evicts the shared state, a new epoch begins.
//
// Invariants:
//   - A key leaves the record only once Redis has confirmed its invalidation.
//   - Each request of the record's own instance has a higher revision. A carrier removes only the revision that it has read.
//   - An instance whose record Redis no longer has sends all of it again.
package announce

import (
	"embed"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// leaseLife is how long a record is left alone after it was last renewed or claimed.
	// It is renewed four times as often.
	leaseLife = 4 * time.Second
	// bodyLife lets Redis drop a body whose head has gone with the shared state.
	bodyLife = 7 * 24 * time.Hour

	// maxKeys is how many keys of one cache an announcement may have, and maxBytes bounds the whole record.
	// Beyond either, the announcement has the cache's Clear in place of its keys.
	maxKeys, maxBytes = 10_000, 4 << 20

	recordName = "announced1:"
)

//go:embed lua
var lua embed.FS

// Outbox is what this part needs of package outbox, which documents the methods.
type Outbox interface {
	Unsent(cache, key string) bool
	HasKeys(cache string) bool
	Terms(cache string) string
	DeleteAs(writer, cache, terms string, keys []string) error
	ClearNow(cache string) error
}

// Announcer keeps one instance's record, and carries out those of others.
type Announcer struct {
	t        *transport.Transport
	outbox   Outbox
	instance string
	lease    time.Duration

	wake    wait.Bell          // has the record sent
	waiters chan chan struct{} // each is closed once the changes before it have been sent, or have failed
	stop    chan struct{}      // ends the goroutine that sends
	stopped chan struct{}
	sender  sender // only that goroutine uses it, and after it Close

	carrier carrier

	mu     sync.Mutex // guards the rest, and all announcements
	record record
	open   int
	// unconfirmed has what ended announcements have left in the outbox, and abandoned what they never invalidated.
	unconfirmed, abandoned *Announcement
	// outlived is set by Close while announcements are open. The last of them calls it.
	outlived func()
}

// New sends nothing.
func New(t *transport.Transport, outbox Outbox, instance string) *Announcer {
	a := &Announcer{
		t: t, outbox: outbox, instance: instance, lease: leaseLife, record: newRecord(),
		wake: wait.NewBell(), waiters: make(chan chan struct{}, 4096), stop: make(chan struct{}), stopped: make(chan struct{}),
		carrier: carrier{wake: wait.NewBell()},
	}
	a.unconfirmed, a.abandoned = a.newAnnouncement(), a.newAnnouncement()
	return a
}

// Start starts the goroutines.
func (a *Announcer) Start() {
	a.t.Go(a.keepSending)
	a.t.Go(a.keepCarrying)
}

func recordScript(name string) *transport.Script {
	return transport.NewScript(transport.Lua(lua, "record", name))
}

// command runs a recordScript on an instance's record.
func (a *Announcer) command(script *transport.Script, instance string, args ...any) transport.Command {
	keys := []string{a.t.ControlKey("state"), a.t.ControlKey(recordName + instance)}
	return script.On(keys, append([]any{recordName + instance}, args...)...)
}
