// Package changelog appends to the log of writes and follows it, so that every instance hears of every write.
//
// Two goroutines do the work. The appender sends all queued appends in one script (append.go). The reader waits for new
// records and parses them (follow.go), and then applies them to the [Cursor], which is how far this instance has read
// (cursor.go) and what it remembers of the log (tail.go). The cursor changes only in the steps of [Log.Do], one at a time;
// all else reads a snapshot. In a large fleet the reader pauses between reads (pace.go). A heartbeat asks whether Redis still has
// the positions that we know, four times a second while writes are being made and otherwise twice. Most are short ones (short.go).
// token.go lets another instance wait until it has read up to one of our positions.
//
// Its Redis keys, each after "<prefix>:#{<prefix>}:", are "log", a capped stream whose records are in record.go, and
// "state", a hash with the generations and with fields of other parts. lua/prelude.lua begins every script that uses them.
// Other parts add their Lua to the append and the heartbeat, so every script is also given "members", "roster1" and "tags1".
//
// Invariants:
//   - While Redis has the record at a [Position], it has every write before it.
//   - The cursor passes a record only after its effect has run, and passes a gap only after Hooks.Missed has.
//   - Generations only grow, so news of them may arrive in any order.
package changelog

import (
	"crypto/rand"
	"embed"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/highwater"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

//go:embed lua
var lua embed.FS

// Script returns a script that can use all that lua/prelude.lua defines. Run it with [Log.Command].
func Script(source string) *transport.Script {
	return transport.NewScript(transport.Lua(lua, "records", "prelude") + source)
}

// Hooks are how the log reports to the parts above it. All must be set.
type Hooks struct {
	// Prepare gets each record that is read, on the reader and under no lock, so it may run a user's code. It returns
	// the record's effect, or nil. The effects run in the log's order, in a step, unless that finds that the records are not to be applied.
	Prepare func(Record) (effect func())
	// AppendedTags gets those of our own writes that have a generation, as tags and keys of sources do, on the appender.
	// previous is the generation that Redis gave out before theirs.
	AppendedTags func(tags []Record, previous uint64)
	// Cleared is called once for each Clear, on the appender or in a step.
	Cleared func(cache string)

	// The rest run in a step of [Log.Do]. Applied gets the records whose effects have just run; toEnd says that the log has no more.
	Applied func(records []Record, toEnd bool)
	// Missed means that there is a gap in what has been read, and Interrupted that the log cannot be read for now.
	Missed, Interrupted func()
	// Heartbeat calls [Cursor.ShortExchange] or [Cursor.Exchange], and acts on the state. It is called again at once unless it reports that all is settled.
	Heartbeat func(*Cursor) (settled bool, err error)
}

// Log is one instance's use of the log.
type Log struct {
	// Instance is the name under which this instance writes.
	Instance string
	// Recovering is set by package recovery while Redis may hold values that lost writes had replaced,
	// and while a new instance waits for those that knew Redis before an outage.
	Recovering atomic.Bool

	t            *transport.Transport
	began        time.Time
	keys         []string // with which every script starts
	hooks        Hooks
	appendScript *transport.Script
	appends      chan *Append
	unread       unreadAppends
	tokens       tokens
	pacer        pacer
	heartbeatDue time.Time // only the reader uses it

	stepping       sync.Mutex // guards cursor
	cursor         Cursor
	snapshot       atomic.Pointer[snapshot]
	progress       wait.Broadcast // of the snapshot, or of the flags below
	server         atomic.Pointer[string]
	caughtUpAt     atomic.Pointer[time.Time]
	heardUpTo      atomic.Int64 // every write that came within this time of began has been applied
	broken         atomic.Bool  // the last read failed
	unchecked      atomic.Bool  // the log has told of a recovery, and no heartbeat has looked at it yet
	serving        atomic.Bool  // Follow has been called, so L1 may have entries
	stopped        atomic.Bool
	sent, received atomic.Uint64
	gaps           atomic.Uint64

	epoch, top atomic.Uint64 // top is the highest generation that has been seen
	clearing   sync.Mutex    // held from the rise of a cache's floor until Hooks.Cleared has returned
	mu         sync.Mutex    // guards cleared
	cleared    map[string]*atomic.Uint64
}

// New sends nothing. appendLua must define the functions that lua/append.lua names.
func New(t *transport.Transport, instance, appendLua string) *Log {
	l := &Log{
		Instance: instance, t: t, began: time.Now(), appendScript: Script(appendLua + transport.Lua(lua, "append")),
		appends: make(chan *Append, 4096), cleared: map[string]*atomic.Uint64{},
	}
	for _, name := range []string{"log", "state", "members", "roster1", "tags1"} {
		l.keys = append(l.keys, t.ControlKey(name))
	}
	l.cursor.log, l.cursor.gapLog.Interval = l, 10*time.Second
	l.tokens.issuer = rand.Text()[:issuerLength]
	l.tokens.secret.Store(new(rand.Text()))
	l.snapshot.Store(new(snapshot))
	l.server.Store(new(""))
	return l
}

// Start makes appends and heartbeats possible. Call it before the transport starts, whose check needs them.
func (l *Log) Start(hooks Hooks) {
	l.hooks = hooks
	l.t.Go(l.keepAppending)
}

// Stop ends the reading and the heartbeats, before the instance leaves the fleet.
func (l *Log) Stop() { l.stopped.Store(true) }

// Server returns the replication id that the log's server last gave.
func (l *Log) Server() string { return *l.server.Load() }

// Status returns the log's part of the tier's status.
func (l *Log) Status() wire.Status {
	return wire.Status{Following: l.Following(), Lag: l.Lag(), Gaps: l.gaps.Load(), Sent: l.sent.Load(), Received: l.received.Load()}
}

// Epoch returns the generation below which the entries of all caches are misses. It is 0 before the first contact.
func (l *Log) Epoch() uint64 { return l.epoch.Load() }

// Top returns the highest generation that has been seen.
func (l *Log) Top() uint64 { return l.top.Load() }

// Floor returns the function that gives the lowest generation that a cache's entries may have.
func (l *Log) Floor(cache string) func() uint64 {
	cleared := l.lastClear(cache)
	return func() uint64 { return max(cleared.Load(), l.epoch.Load()) }
}

func (l *Log) lastClear(cache string) *atomic.Uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cleared[cache] == nil {
		l.cleared[cache] = new(atomic.Uint64)
	}
	return l.cleared[cache]
}

// RaiseEpoch makes misses of the entries below epoch. Call it only in a step of [Log.Do].
func (l *Log) RaiseEpoch(epoch uint64) {
	l.raiseTop(epoch)
	l.epoch.Store(epoch)
}

// raiseTop notes a generation, so that a Redis which has gone back in time does not give out a lower one.
func (l *Log) raiseTop(generation uint64) {
	highwater.Raise(&l.top, generation)
}

// adoptClear raises a cache's floor. When it returns L1 has been cleared, even if another goroutine heard of the Clear first.
func (l *Log) adoptClear(cache string, generation uint64) {
	l.raiseTop(generation)
	l.clearing.Lock()
	defer l.clearing.Unlock()
	if cleared := l.lastClear(cache); generation > cleared.Load() {
		cleared.Store(generation)
		l.hooks.Cleared(cache)
	}
}

// Expected is the history that the caller knows, which a script can compare with Redis's.
type Expected struct {
	// Server is the replication id, for a Redis that does not tell it to scripts.
	Server    string
	Positions []Position
}

// Command runs a [Script]. Its own keys start at KEYS[6], and its own arguments at ARGV[FIRST_ARG].
func (l *Log) Command(script *transport.Script, expected Expected, keys []string, args ...any) transport.Command {
	return l.commandIn(l.Epoch(), script, expected, keys, args)
}

func (l *Log) commandIn(epoch uint64, script *transport.Script, expected Expected, keys []string, args []any) transport.Command {
	var positions strings.Builder
	for _, p := range expected.Positions {
		positions.WriteString(p.ID.String() + "," + p.Digest + "," + strconv.FormatUint(p.Epoch, 10) + "," + p.Server + " ")
	}
	first := []any{l.t.Config.LogLength, l.top.Load(), epoch, l.Instance, expected.Server, positions.String()}
	return script.On(slices.Concat(l.keys, keys), append(first, args...)...)
}
