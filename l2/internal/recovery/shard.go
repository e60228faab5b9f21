package recovery

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// A master that has been replaced goes on answering until it hears of that, which takes it seconds at most. So the
	// instance that replays for its successor names it in the shared state for this long, and the others stop using it.
	replacedFor = 30 * time.Second
	replayPoll  = 20 * time.Millisecond
)

var (
	replacedScript = changelog.Script(transport.Lua(lua, "replaced"))

	errNewMaster = errors.New("the shard has restarted or failed over")
)

// Shards looks after the Cluster shards without the log, which can lose writes that the log still has.
type Shards struct {
	r        *Recovery
	replaced atomic.Pointer[[]string] // the ids of replaced masters, as of the last heartbeat
	lastTip  changelog.ID             // the log's end at that heartbeat; only heartbeats use it

	mu      sync.Mutex // guards the map
	masters map[*transport.Shard]*master
}

// master is what we know of a shard's. Only a check of the shard, or work between checks, may change it.
type master struct {
	id         atomic.Pointer[string] // when it was last found to have all its writes; empty before that
	identity   transport.Identity
	advancedAt time.Time // when we last moved its checkpoint
	advancedTo string
}

func (s *Shards) masterOf(sh *transport.Shard) *master {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.masters[sh] == nil {
		s.masters[sh] = new(master)
		s.masters[sh].id.Store(new(""))
	}
	return s.masters[sh]
}

// mayHaveChanged reports whether the shard's slots may have had another master than the one with the given id.
func (s *Shards) mayHaveChanged(sh *transport.Shard, id string) (changed bool) {
	if known := *s.masterOf(sh).id.Load(); known != "" {
		return known != id || id == unknownServer && !sh.Up()
	}
	// The shard is new to us. If one that we knew has gone, this may be its successor.
	s.mu.Lock()
	defer s.mu.Unlock()
	for former, m := range s.masters {
		changed = changed || *m.id.Load() != "" && former.Life.Err() != nil
	}
	return changed
}

func (s *Shards) isReplaced(id string) bool {
	ids := s.replaced.Load()
	return ids != nil && id != unknownServer && slices.Contains(*ids, id)
}

// Check returns nil once the shard's master has all the writes that the log names. It is for the transport to call.
func (s *Shards) Check(sh *transport.Shard) error {
	var awaited string // the checkpoint under which another instance is replaying
	var awaitedSince time.Time
	for m := s.masterOf(sh); sh.Life.Err() == nil; {
		found, err := s.exchangeCheckpoint(sh, shardState{}, "")
		if err != nil {
			return err
		}
		f := shardFacts{shardState: found, knownServer: *m.id.Load(), changed: s.mayHaveChanged(sh, found.server)}
		if f.changed && awaited == "" { // to hear which of the two masters is the replaced one
			if err := s.r.Log.Heartbeat(); err != nil {
				return err
			}
		}
		if replayer := found.checkpoint.replayer; replayer != "" && replayer != s.r.Log.Instance {
			if awaited != found.text {
				awaited, awaitedSince = found.text, time.Now()
			}
			f.replayerBusy = time.Since(awaitedSince) < replayWait
		}
		f.replaced = s.isReplaced(found.server)
		done := false
		switch decideShard(f) {
		case refuseMaster:
			return changelog.ErrReplacedMaster
		case awaitReplay:
			wait.Sleep(sh.Life, replayPoll)
		case replay:
			done, err = s.replay(sh, found, f.knownServer)
		case beginCheckpoint:
			done, err = s.swapCheckpoint(sh, found, checkpoint{found.server, sh.Addr, s.r.Log.Position(), found.empty, ""})
		default:
			done = true
		}
		if done {
			m.id.Store(&found.server)
		}
		if done || err != nil {
			return err
		}
	}
	return sh.Life.Err()
}

// replay sends a shard the writes since its checkpoint. It reports false if another instance claimed that first.
func (s *Shards) replay(sh *transport.Shard, found shardState, knownServer string) (done bool, err error) {
	r, from := s.r, found.checkpoint
	if from.server == "" || from.server == found.server && found.server != unknownServer && from.replayer == "" {
		// The checkpoint is gone, or was made anew by an instance that did not know of the former master. Start from the epoch.
		from = checkpoint{server: cmp.Or(knownServer, unknownServer), addr: sh.Addr}
	}
	from.replayer = r.Log.Instance
	if claimed, err := s.swapCheckpoint(sh, found, from); !claimed {
		return false, err
	}
	found.text = from.String()

	former := from.server
	if former == found.server {
		former = unknownServer
	}
	reply, err := r.Transport.RunOne(r.Log.Command(replacedScript, changelog.Expected{}, nil, former, transport.Millis(replacedFor))).StringSlice()
	if err == nil {
		err = r.Log.Heartbeat() // for the epoch as of then
	}
	if err != nil || len(reply) < 2 {
		return false, err
	}
	tip, epoch := changelog.Parse(reply[0], reply[1]), r.Log.Epoch()
	switch lost, complete, err := s.writesSince(sh, from.position, tip.ID, epoch); {
	case err != nil:
		return false, err
	case !complete:
		err = r.Log.Do(func(*changelog.Cursor) error {
			if begun, err := r.beginEpoch(epoch, causeShard, true); !begun {
				return cmp.Or(err, changelog.ErrUnsettled)
			}
			return nil
		})
		if err != nil {
			return false, err
		}
	case len(lost) > 0:
		sent, err := r.Outbox.Replay(lost)
		if r.Replayed.Add(uint64(sent)); err != nil {
			return false, err
		}
		r.Transport.Go(func() {
			r.dropFromL1(lost)
			r.Transport.Logger.Warn("A Redis shard has a new master; the writes that it may lack were replayed", "address", sh.Addr, "writes", len(lost))
			r.Replays.Add(1)
		})
	}
	return s.swapCheckpoint(sh, found, checkpoint{found.server, sh.Addr, tip.At(epoch, ""), true, ""})
}

// writesSince returns the log's writes to a shard after from, and whether those are all that still matter.
// They are if the log has from, or the start of the epoch, and has not been trimmed while it was read.
func (s *Shards) writesSince(sh *transport.Shard, from changelog.Position, tip changelog.ID, epoch uint64) (writes []changelog.Record, complete bool, err error) {
	for last := from; ; {
		page, err := s.r.Log.Range("xrange", cmp.Or(last.ID.String(), "-"), tip.String(), changelog.ReadBatch)
		if err != nil {
			return nil, false, err
		}
		full := len(page) == changelog.ReadBatch
		switch {
		case len(page) > 0 && page[0].Digest() == last.Digest:
			page, complete = page[1:], complete || last == from
		case last == from && last.ID != changelog.ID{}:
			last = changelog.Position{} // start again, from the log's first record
			continue
		default:
			complete = false // this is the log's first record, or it was trimmed meanwhile
		}
		for _, r := range page {
			switch {
			case r.Kind == changelog.NewEpoch && r.Generation == epoch:
				writes, complete = nil, true
			case r.Kind == changelog.Clear:
				writes = slices.DeleteFunc(writes, func(w changelog.Record) bool { return w.Cache() == r.Cache() })
			case r.Kind == changelog.Write && s.shardOf(r) == sh:
				writes = append(writes, r)
			case r.Kind == changelog.Unknown:
				complete = false
			}
		}
		if !full {
			return writes, complete, nil
		}
		last = page[len(page)-1].At(0, "")
	}
}

func (s *Shards) shardOf(write changelog.Record) *transport.Shard {
	return s.r.Caches.Named(write.Cache()).ShardOf(write.Key())
}

// leaveReplaced puts out of use the masters that a heartbeat finds replaced. Such a master lacks the writes
// since the previous heartbeat at most, and L1 may have read older values of those keys from it, so they are dropped.
func (s *Shards) leaveReplaced(c *changelog.Cursor, state *changelog.State) {
	recent := c.Records[c.UpTo(s.lastTip)+1:]
	until, ids, _ := strings.Cut(state.Fields["deposed1"], " ")
	if s.lastTip = state.Tip.ID; transport.Number(until) < state.Millis {
		s.replaced.Store(nil)
		return
	}
	s.replaced.Store(new(strings.Fields(ids)))
	for _, sh := range s.r.Transport.Shards() {
		if !sh.HasLog() && sh.Up() && s.isReplaced(*s.masterOf(sh).id.Load()) {
			sh.Fail(changelog.ErrReplacedMaster)
		}
	}
	doubtful := slices.DeleteFunc(slices.Clone(recent), func(r changelog.Record) bool { return r.Kind != changelog.Write || s.shardOf(r).Up() })
	s.r.Transport.Go(func() { s.r.dropFromL1(doubtful) })
}
