// Package fleet knows which instances share the prefix, and what they tell one another beside writes.
//
// Each heartbeat renews this instance's place on the roster. A full one also merges its switches (fleet.go), and declares its caches
// (catalog.go). It reports its status (reports.go), and its demand on the database's budget (shares.go), by scripts of their own.
// An invalidator is an instance without caches. It is on the roster, so that a recovery waits for its writes, but it
// is no member, so it takes no part of the budget.
//
// An instance that has stopped reporting has a departure (departures.go), which says whether it closed, is silent or was dismissed.
// Each instance keeps a copy of these (directory.go), and puts back what Redis loses. From them and the reports it works out
// which silent instances have been replaced (replacements.go).
//
// Heartbeats also keep the list of awaited instances, which may have writes that Redis lacks (awaited.go), and fetch
// the reports of the change feeds (feeds.go).
//
// Its Redis keys, each after "<prefix>:#{<prefix>}:", are "roster1" (members and invalidators), "members" (the members
// alone, to be counted), "left1:<instance>", "caches1", "reports1", "departures1" and "shares1". In the shared state it has
// the fields "switch1:<name>", "disputes1", "awaited1", "feed1:<slot>", "length1" and "heard1".
//
// Invariants:
//   - Only an instance on the roster can append, and the log has a record of its joining before any of its writes.
//   - An instance that has left is not listed again, unless Redis goes back to before it left.
//   - An instance that was running when an outage began, or has reported unsent writes, is awaited until it reports that it has none.
//   - An instance calls another silent only after Redis has answered its own heartbeats for as long as that silence takes.
//   - While instances spell a cache's keys differently, each write of it clears it.
package fleet

import (
	"context"
	"embed"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// MemberLife is how long an instance that has gone silent stays on the roster.
	MemberLife = 30 * time.Second
	// InvalidatorPrefix starts an invalidator's name, here and in the scripts. No member's has it.
	InvalidatorPrefix = "+"
	// shrinkAfter is how long the fleet must look smaller before that is believed. After an outage, instances come back one by one.
	shrinkAfter = 5 * time.Second
	switchField = "switch1:"
)

//go:embed lua
var lua embed.FS

// This part's Lua for the log's scripts.
var (
	AppendLua         = transport.Lua(lua, "disputes")
	HeartbeatLua      = transport.Lua(lua, "disputes", "declare", "awaited", "timing", "outage", "heartbeat")
	ShortHeartbeatLua = transport.Lua(lua, "timing", "short_heartbeat")
)

var leaveScript = changelog.Script(transport.Lua(lua, "awaited", "leave"))

func isInvalidator(instance string) bool { return strings.HasPrefix(instance, InvalidatorPrefix) }

// Fleet is what one instance knows of the others.
type Fleet struct {
	// HasUnsent reports whether this instance's outbox has writes. Set it before the first heartbeat.
	HasUnsent func() bool

	// Roster, and the methods for heartbeats and records, may be used only in a step of [changelog.Log.Do].
	Roster Roster
	size   int       // as the listener was told it, which errs on the high side
	sizeAt time.Time // when a heartbeat last found that many; zero after an outage
	feeds  feedReports
	// invalidatorAt is when the roster last changed and had an invalidator, which may be waiting to be heard.
	invalidatorAt time.Time

	t         *transport.Transport
	log       *changelog.Log
	listener  wire.Listener
	board     *wire.Board
	view      atomic.Pointer[view]
	demand    demandReporter
	began     time.Time
	directory *directory
	warnings  logqueue.Throttle

	mu         sync.Mutex        // guards the rest
	caches     map[string]string // the description of each that this instance has declared
	undeclared bool              // caches has changed since a heartbeat last sent it
}

// view is what the last heartbeat found, for other goroutines.
type view struct {
	members int
	heard   changelog.ID // the furthest that a member has said it has read
	millis  uint64       // Redis's clock
	at      time.Time    // when its reply had come
}

// New sends nothing. The instance joins with its first heartbeat.
func New(t *transport.Transport, log *changelog.Log, listener wire.Listener, board *wire.Board) *Fleet {
	f := &Fleet{t: t, log: log, listener: listener, board: board, caches: map[string]string{}, HasUnsent: func() bool { return false }}
	f.view.Store(new(view))
	f.began, f.directory = time.Now(), newDirectory()
	f.demand.send, f.demand.call = f.sendDemand, f.callForReports
	return f
}

// Roster says who may write after a record of the log.
type Roster struct {
	Names []string // sorted
	// Outdated is set if it may have changed since. The next heartbeat then fetches it.
	Outdated bool

	count   int          // of the key "members"
	members int          // among Names
	asOf    changelog.ID // the log's last record when it was found to be so
}

// HoldsAfter reports whether it names all who may write after the given record.
func (r *Roster) HoldsAfter(id changelog.ID) bool { return !r.Outdated && !id.Before(r.asOf) }

func (f *Fleet) scriptKeys() []string {
	return []string{f.t.ControlKey("caches1"), f.t.ControlKey("left1:" + f.log.Instance)}
}

// NeedsFullHeartbeat reports whether this instance has something to tell or ask that a short heartbeat does not carry.
func (f *Fleet) NeedsFullHeartbeat() bool {
	for _, sw := range f.board.All() {
		if !sw.Shared {
			return true
		}
	}
	if f.Roster.Outdated || f.writesHeldUp() || time.Since(f.invalidatorAt) < 2*answerWait {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.undeclared
}

func (f *Fleet) writesHeldUp() bool { return f.HasUnsent() || f.t.ShardAway() }

// ShortHeartbeatArgs returns the arguments of lua/short_heartbeat.lua.
func (f *Fleet) ShortHeartbeatArgs() []any {
	return []any{transport.Millis(MemberLife), f.view.Load().millis}
}

// HeartbeatArgs returns what this instance tells Redis in a full heartbeat: its caches, its switches, whether it needs the roster, and
// whether writes are held up.
// An invalidator names a cache only while hasUnsent says that it has keys of it to send, since it reads the shape again for new ones.
func (f *Fleet) HeartbeatArgs(hasUnsent func(cache string) bool) (keys []string, args []any) {
	knownCount := f.Roster.count
	// Those on the roster who are not counted, as invalidators are not, lapse without changing the count.
	if r := &f.Roster; r.Outdated || r.Names == nil || min(r.members, r.count) < len(r.Names) {
		knownCount = -1 // asks for the names
	}
	var caches []any
	f.mu.Lock()
	for cache, description := range f.caches {
		if !isInvalidator(f.log.Instance) || hasUnsent(cache) {
			caches = append(caches, cache, description)
		}
	}
	f.undeclared = false
	f.mu.Unlock()
	args = append([]any{
		transport.Millis(MemberLife), knownCount, transport.Millis(disputeLife),
		f.view.Load().millis, f.writesHeldUp(), f.t.FailingFor().Milliseconds(), transport.Millis(ReturnWait),
		transport.Millis(changelog.FullHeartbeatEvery), len(caches),
	}, caches...)
	for name, sw := range f.board.All() {
		args = append(args, switchField+name, sw.Encode())
	}
	return f.scriptKeys(), args
}

// Adopt takes the switches, the roster, the fleet's size and the feeds' reports from a heartbeat.
func (f *Fleet) Adopt(s *changelog.State) {
	switched := false
	for field, value := range s.Fields {
		if name, ok := strings.CutPrefix(field, switchField); ok {
			switched = f.board.Merge(name, value) || switched
		}
	}
	if switched {
		f.listener.Switched()
	}

	f.adoptRoster(s)
	f.view.Store(&view{f.Roster.members, changelog.ParseID(s.Fields["heard1"]), s.Millis, time.Now()})
	f.directory.heartbeat(f.Roster.Names, s.Epoch, time.UnixMilli(int64(s.Millis)))
	f.adoptFeeds(s)

	if count := f.Roster.count; count >= f.size || !f.sizeAt.IsZero() && time.Since(f.sizeAt) > shrinkAfter {
		f.size, f.sizeAt = count, time.Now()
	} else if f.sizeAt.IsZero() {
		f.sizeAt = time.Now()
	}
	f.listener.Counted(f.size)
}

// adoptRoster takes the names, if the heartbeat has brought them. It has if the count of the members has changed.
func (f *Fleet) adoptRoster(s *changelog.State) {
	digits, listed, _ := strings.Cut(s.Extra, " ")
	r, count, names := &f.Roster, int(transport.Number(digits)), slices.Sorted(strings.FieldsSeq(listed))
	if names == nil || !r.Outdated && count == r.count && slices.Equal(names, r.Names) {
		return
	}
	*r = Roster{Names: names, count: count, members: len(slices.DeleteFunc(slices.Clone(names), isInvalidator)), asOf: s.Tip.ID}
	if f.log.SetFleetSize(len(names)); r.members < len(names) {
		f.invalidatorAt = time.Now()
	}
}

// Applied takes note of a record that has been read.
func (f *Fleet) Applied(r changelog.Record) {
	switch {
	case r.Kind == changelog.Joining && f.Roster.asOf.Before(r.ID):
		f.Roster.Outdated = true
	case r.Kind == changelog.Switching:
		f.demand.called()
	case r.Kind == changelog.Clear && r.Cause == "shape":
		f.warnings.Warn(f.t.Logger, "Instances disagree on the shape of a cache's keys, so each write clears it until they agree; "+
			"unless a deploy is changing the key type or adding Normalize, give the caches different names", r.Cache())
	}
}

// Interrupted takes note that the fleet cannot be counted for now.
func (f *Fleet) Interrupted() {
	f.sizeAt = time.Time{}
	f.directory.interrupted()
	f.demand.forget()
	f.listener.Counted(0)
}

// Missed takes note of a gap in the log, which may have had anything.
func (f *Fleet) Missed() {
	f.Roster.Outdated = true
	f.demand.forget()
}

// Leave takes this instance off the roster, so that no recovery waits for it. If that fails, it lapses after MemberLife.
// If it has unsent writes, the fleet is told that they are lost. With evenIfDown it also tries a shard that is out of use.
func (f *Fleet) Leave(ctx context.Context, evenIfDown bool) {
	leave := f.log.Command(leaveScript, changelog.Expected{}, f.scriptKeys(), transport.Millis(keepSilent), f.view.Load().millis, f.HasUnsent())
	if evenIfDown {
		_ = f.t.Run(leave)
	} else {
		f.t.Do(ctx, leave)
	}
}
