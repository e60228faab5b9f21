// Package recovery acts when Redis has lost writes, and so has values again that the fleet had replaced.
//
// If the log has lost them too, the instances that notice open a recovery. Each then replays its lost writes as deletes
// (this file, loss.go). If only another Cluster shard has, one instance replays the log from that shard's checkpoint
// (shard.go, checkpoint.go). If a replay cannot be shown to be complete, a new epoch makes misses of all entries.
// So it does if an instance vanishes that may have had writes in its outbox, or if nobody saw Redis restart (awaited.go).
// decide.go chooses among these, and does no I/O.
//
// Its Redis key is "<prefix>:#checkpoint1", in a slot of each Cluster shard. In the shared state it has the fields
// "recovery1", for the open recovery, "cause1", for why the epoch began, and "deposed1", for masters that have been replaced.
//
// Invariants:
//   - An instance that knows of a loss reads nothing from Redis until it has read all replays, or a new epoch has begun.
//   - An instance that starts after an outage reads nothing from Redis until all that ran before it are back, or a new epoch has begun.
//   - A recovery ends without an epoch only if all who may have written have replayed, and each of them was named by an
//     instance that had read the log from the fork on. The fork is the last record that Redis has kept.
package recovery

import (
	"cmp"
	"embed"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/fleet"
	"github.com/tiercache/tiercache/l2/internal/outbox"
	"github.com/tiercache/tiercache/l2/internal/tagindex"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// replayWait is how long another instance's replay is waited for.
const replayWait, replayRetry = fleet.ReturnWait, 100 * time.Millisecond

//go:embed lua
var lua embed.FS

// This part's Lua for the heartbeats' scripts.
var (
	HeartbeatLua      = transport.Lua(lua, "open", "heartbeat")
	ShortHeartbeatLua = transport.Lua(lua, "short_heartbeat")
)

var stepScript = changelog.Script(transport.Lua(lua, "open", "step"))

// Parts are those that a recovery uses.
type Parts struct {
	Transport *transport.Transport
	Log       *changelog.Log
	Caches    *entries.Caches
	Fleet     *fleet.Fleet
	Tags      *tagindex.Index
	Outbox    *outbox.Outbox
	Listener  wire.Listener
}

// Recovery is one instance's part in making good a loss. All its methods but
// ReplayOwed run in a step of [changelog.Log.Do], such as a heartbeat, which guards its state.
type Recovery struct {
	// Losses counts epochs and empty restarts, Replays the losses made good, and Replayed the keys and Clears that we sent for that.
	Losses, Replays, Replayed atomic.Uint64
	// Shards checks the Cluster shards that do not have the log.
	Shards *Shards

	Parts
	owed atomic.Pointer[owed] // nil unless we have yet to do our part
	// verified is the last heartbeat that found Redis with all that we knew of.
	verified changelog.State
	current  participation
	// doubting is set while we have yet to use Redis, and wait for the instances that knew it before its outage.
	doubting bool
}

// participation is what we know of the loss at hand.
type participation struct {
	noticed bool               // there is one, and it is not made good yet
	rewound bool               // we have seen Redis with an older history
	emptied bool               // it had restarted empty
	id      string             // of the recovery that we have joined
	joining changelog.Position // the record of that, which Redis must still have
	endsAt  changelog.ID       // once the recovery has ended in Redis, a record that follows all its replays
}

// owed is the lost records that are ours to replay.
type owed struct {
	records, unsent []changelog.Record
	sending         sync.Mutex // guards unsent, so that Close does not repeat a replay that is under way
}

// openRecovery is the shared state's field recovery1. Its id is empty if none is open.
type openRecovery struct {
	id string
	// After an empty restart: the epoch that it ended, and the record after which writes are replayed.
	emptiedEpoch uint64
	from         string
	done         bool // this instance has done its part
}

// New starts the goroutines that look after a Cluster's shards.
func New(parts Parts) *Recovery {
	r := &Recovery{Parts: parts}
	r.Fleet.HasUnsent = func() bool { return r.Outbox.Size.Load() > 0 }
	if r.Shards = (&Shards{r: r, masters: map[*transport.Shard]*master{}}); r.Transport.Clustered() {
		r.Transport.Go(r.Shards.keepCheckpointing)
		r.Transport.Go(r.keepReportingShards)
	}
	return r
}

// Joining returns the position at which we joined the open recovery, for a heartbeat to check that Redis still has it.
func (r *Recovery) Joining() changelog.Position { return r.current.joining }

func (r *Recovery) openIn(s *changelog.State) openRecovery {
	words := strings.Fields(s.Fields["recovery1"])
	if len(words) < 5 || transport.Number(words[0]) != s.Epoch {
		return openRecovery{}
	}
	return openRecovery{words[1], transport.Number(words[3]), words[4], slices.Contains(words[5:], "d:"+r.Log.Instance+"=")}
}

// causeIn reads the shared state's field cause1.
func causeIn(field string) cause {
	_, word, _ := strings.Cut(field, " ")
	return cause(word)
}

// Check is the first to see a heartbeat's state. If that shows a loss, Check takes one step, and
// the state must not be adopted: the next heartbeat will show what has come of the step.
func (r *Recovery) Check(c *changelog.Cursor, s *changelog.State) (lost bool, err error) {
	f := facts{
		epoch: s.Epoch, cause: causeIn(s.Fields["cause1"]), server: s.Server, cursor: s.Cursor, lastAppend: s.LastAppend, joining: s.Further,
		open: r.openIn(s), knownEpoch: r.Log.Epoch(), knownServer: r.Log.Position().Server,
		recovering: r.current.noticed, joined: r.current.id != "", rewound: r.current.rewound,
		sinceVerified: time.Since(r.verified.AskedAt), rosterHolds: r.Fleet.Roster.HoldsAfter(r.Log.Position().ID),
	}
	next, why := decide(f)
	if next == carryOn {
		r.AdoptEpoch(s.Epoch, s.Rewound, string(f.cause))
		return r.checkAwaited(c, s)
	}
	r.current.noticed = true
	r.publish()
	if r.current.rewound = f.rewound || !f.emptied(); next == measure {
		if f.loss, err = r.measure(c, s, f); err != nil {
			return true, err
		}
		next, why = decide(f)
	}
	if next == replay {
		return true, r.join(c, s, f)
	}
	begun, err := r.beginEpoch(s.Epoch, why, r.current.rewound)
	if begun {
		if c.ForgetAppends(s); s.Cursor != changelog.Kept {
			c.Reset()
			r.Fleet.Roster.Outdated = true
		}
	}
	return true, err
}

// runStep changes the recovery in Redis. The first of args is "join", "done" or "epoch", and lua/step.lua
// has the others. The reply is empty if Redis is no longer as the last heartbeat found it.
func (r *Recovery) runStep(expected changelog.Expected, args ...any) ([]string, error) {
	return r.Transport.RunOne(r.Log.Command(stepScript, expected, nil, args...)).StringSlice()
}

// join takes part in the recovery, and opens it if this instance is the first.
func (r *Recovery) join(c *changelog.Cursor, s *changelog.State, f facts) error {
	l, names := f.loss, r.Fleet.Roster.Names
	claims := l.claims(r.Log.Instance, names)
	reply, err := r.runStep(changelog.Expected{Server: s.Server, Positions: []changelog.Position{l.kept}},
		"join", s.Epoch, f.open.id, transport.Millis(replayWait), l.emptiedEpoch, l.from, l.readFromFork,
		strings.Join(names, " "), strings.Join(slices.Compact(slices.Sorted(maps.Values(claims))), " "))
	if err != nil || len(reply) < 5 {
		return err
	}
	r.Log.RaiseEpoch(s.Epoch) // an empty restart has begun one, which leaves L1 as it is
	r.current.id, r.current.emptied = reply[0], l.emptiedEpoch != 0
	r.current.joining = changelog.Parse(reply[1], changelog.RecoveryMessage).At(s.Epoch, s.Server)
	c.ForgetAppends(s)

	records := l.toReplay(r.Log.Instance, claims, strings.Fields(reply[2]))
	ours := &owed{records: records, unsent: records}
	r.owed.Store(ours)
	r.Transport.Go(func() {
		r.dropFromL1(l.records) // what was read before the loss was noticed may be the replaced values
		for t := r.Transport; t.Await(t.Life, t.Up) && r.owed.Load() == ours && !r.ReplayOwed() && wait.Sleep(t.Life, replayRetry); {
		}
	})

	// The cursor moves to the history that Redis has now.
	switch oldest := changelog.Parse(reply[3], reply[4]); {
	case l.emptiedEpoch != 0:
		if l.lagged || oldest.Kind != changelog.NewEpoch || oldest.Generation != s.Epoch {
			c.Miss(oldest.ID)
		}
		c.Restart(false, oldest)
	case l.fork >= 0:
		c.CutAfter(l.fork)
	default:
		c.Miss(s.Tip.ID)
		c.Restart(false, s.Tip)
	}
	r.Fleet.Roster.Outdated = true
	c.Publish(s.Server)
	return nil
}

// dropFromL1 drops the keys of the writes among records. Parsing them may run a user's code, so do not call it in a heartbeat or under a lock.
func (r *Recovery) dropFromL1(records []changelog.Record) {
	for _, record := range records {
		if record.Kind == changelog.Write {
			r.Listener.Invalidation(record.Cache(), record.Key())()
		}
	}
}

// ReplayOwed sends this instance's part of a recovery, and reports whether none is left. It waits for a heartbeat, so do not call it in one.
func (r *Recovery) ReplayOwed() bool {
	owed := r.owed.Load()
	if owed == nil {
		return true
	}
	owed.sending.Lock()
	sent, err := r.Outbox.Replay(owed.unsent)
	if err == nil {
		owed.unsent = nil
	}
	owed.sending.Unlock()
	if r.Replayed.Add(uint64(sent)); err != nil {
		return false
	}
	r.dropFromL1(owed.records)
	r.owed.CompareAndSwap(owed, nil)
	_ = r.Log.Heartbeat() // says that we are done; if it fails, the next one does
	return true
}

// Proceed is the last to see a heartbeat's state. It tells an open recovery once we have replayed,
// and ends the recovery here once it has ended in Redis and we have read all its replays.
func (r *Recovery) Proceed(c *changelog.Cursor, s *changelog.State) (settled bool, err error) {
	r.Shards.leaveReplaced(c, s)
	open, ours, owing := r.openIn(s), &r.current, r.owed.Load() != nil
	switch {
	case open.id != "":
		ours.noticed = true
		r.publish()
		if ours.endsAt = (changelog.ID{}); ours.id != open.id {
			ours.id, ours.joining = open.id, changelog.Parse(open.id, changelog.RecoveryMessage).At(s.Epoch, s.Server)
		}
		if !open.done && !owing {
			_, err = r.runStep(changelog.Expected{Server: s.Server, Positions: c.Positions(ours.joining)}, "done", s.Epoch, open.id)
			return false, err
		}
	case ours.id != "" && !owing:
		if ours.endsAt = cmp.Or(ours.endsAt, s.Tip.ID); r.Log.Position().ID.Before(ours.endsAt) {
			c.HeartbeatSoon()
			break
		}
		emptied := ours.emptied
		r.end()
		if r.Transport.Logger.Warn("Redis lost writes; the instances have replayed them", "empty", emptied); emptied {
			r.Losses.Add(1)
		}
		r.Replays.Add(1)
	}
	if !r.Log.Recovering.Load() {
		r.verified = *s
	}
	return true, nil
}

func (r *Recovery) end() {
	r.current = participation{}
	r.owed.Store(nil)
	r.publish()
}

// publish tells the other parts whether Redis may be read. The outbox is not sent meanwhile, so it is woken afterwards.
func (r *Recovery) publish() {
	unsafe := r.current.noticed || r.doubting
	if was := r.Log.Recovering.Swap(unsafe); was && !unsafe {
		r.Outbox.Wake.Ring()
	}
}

// beginEpoch makes sure of an epoch later than the given one. rewound says that Redis may have served replaced values.
func (r *Recovery) beginEpoch(after uint64, why cause, rewound bool) (begun bool, err error) {
	reply, err := r.runStep(changelog.Expected{}, "epoch", after, string(why), rewound)
	if err != nil || len(reply) < 3 {
		return false, err
	}
	r.AdoptEpoch(transport.Number(reply[0]), transport.Number(reply[1]), string(causeIn(reply[2])))
	return true, nil
}

// AdoptEpoch acts on an epoch if it is new. rewound is the last one that began because Redis went back in time.
func (r *Recovery) AdoptEpoch(epoch, rewound uint64, why string) {
	known := r.Log.Epoch()
	if epoch <= known {
		return
	}
	if r.Log.RaiseEpoch(epoch); known == 0 {
		return // the first contact
	}
	var since time.Time
	if rewound > known || r.current.rewound {
		since = r.verified.AskedAt
	}
	r.Tags.Missed()
	r.Listener.Lost(since)
	r.doubting = false
	r.end()
	r.Transport.Logger.Warn("Redis lost writes; a new epoch makes misses of its entries", "cause", cause(why).String(), "rewound", !since.IsZero())
	r.Losses.Add(1) // last, so that whoever sees the count is already safe
}
