package recovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	checkpointKey = "checkpoint1"
	// A checkpoint is moved on this often while the log grows. Otherwise it is stored again after checkpointRenewal, in case it was evicted.
	checkpointEvery, checkpointRenewal = 500 * time.Millisecond, time.Minute
	// unknownServer stands for the replication id of a master that does not give one.
	unknownServer = "-"
)

var checkpointScript = transport.NewScript(transport.Lua(lua, "checkpoint"))

// checkpoint says that the master with that id and address had all its writes up to a position in the log. It is
// stored on the shard and replicated with its entries, so a promoted replica has the one that is true of its data.
// It never expires, so a backup of any age has it too.
type checkpoint struct {
	server, addr string
	position     changelog.Position
	replayed     bool   // the writes that earlier masters had confirmed have been replayed
	replayer     string // the instance that is replaying from here for a later master
}

func (c checkpoint) String() string {
	return fmt.Sprintf("%s,%s,%s,%s,%t,%s", c.server, c.addr, c.position.ID, c.position.Digest, c.replayed, c.replayer)
}

// shardState is what lua/checkpoint.lua finds on a master.
type shardState struct {
	server, text string     // its replication id, and its checkpoint as stored
	checkpoint   checkpoint // zero if there is none of this shard's
	empty        bool
}

func (s *Shards) keepCheckpointing() {
	for t := s.r.Transport; wait.Sleep(t.Life, checkpointEvery); {
		// A master that has gone is remembered until its successor has passed the check, which must know that there was one.
		s.mu.Lock()
		maps.DeleteFunc(s.masters, func(sh *transport.Shard, _ *master) bool { return sh.Life.Err() != nil && t.AllUp() })
		s.mu.Unlock()
		for _, sh := range t.Shards() {
			if sh.Up() && t.Up() && !s.r.Log.Recovering.Load() {
				sh.GoBetweenChecks(func() { s.advanceCheckpoint(sh) })
			}
		}
	}
}

// advanceCheckpoint moves a shard's checkpoint to our cursor. The log's shard has one too, since the log's slot can move away.
func (s *Shards) advanceCheckpoint(sh *transport.Shard) {
	m, cursor := s.masterOf(sh), s.r.Log.Position()
	progress := sh.Key(checkpointKey) + cursor.ID.String()
	if cursor.ID == (changelog.ID{}) || progress == m.advancedTo && time.Since(m.advancedAt) < checkpointRenewal {
		return
	}
	found, err := s.exchangeCheckpoint(sh, shardState{}, "")
	if err != nil {
		return
	}
	cp := found.checkpoint
	if sh.HasLog() {
		m.id.Store(&found.server)
	} else if found.server != *m.id.Load() || cp.replayer != "" {
		sh.Fail(errNewMaster)
		return
	}
	same := cp.server == found.server
	if same && cursor.ID.Before(cp.position.ID) {
		cursor = cp.position
	}
	if done, _ := s.swapCheckpoint(sh, found, checkpoint{found.server, sh.Addr, cursor, same && cp.replayed, ""}); done {
		m.advancedAt, m.advancedTo = time.Now(), progress
	}
}

// swapCheckpoint stores next, and reports false if the master or its checkpoint is no longer as it was found.
func (s *Shards) swapCheckpoint(sh *transport.Shard, found shardState, next checkpoint) (bool, error) {
	now, err := s.exchangeCheckpoint(sh, found, next.String())
	return err == nil && now.server == found.server && now.text == next.String(), err
}

// exchangeCheckpoint returns the master's state, after storing next unless that is empty or the state is no longer as seen.
func (s *Shards) exchangeCheckpoint(sh *transport.Shard, seen shardState, next string) (shardState, error) {
	t, key, identity := s.r.Transport, sh.Key(checkpointKey), &s.masterOf(sh).identity
	told, err := identity.Ask(t, key)
	if err != nil {
		return shardState{}, err
	}
	// If the slot has moved, another master's answer would say nothing of this one.
	reply, err := sh.RunOnlyHere(checkpointScript.On([]string{key}, told, seen.server, seen.text, next)).StringSlice()
	switch {
	case err != nil || len(reply) != 3:
		return shardState{}, cmp.Or(err, fmt.Errorf("the checkpoint's script returned %q", reply))
	case reply[0] != unknownServer:
		sh.ServerID.Store(&reply[0])
	case !identity.Needed:
		identity.Needed = true
		return s.exchangeCheckpoint(sh, seen, next)
	default:
		sh.ServerID.Store(nil)
	}
	found := shardState{server: reply[0], text: reply[1], empty: reply[2] == "1"}
	// A checkpoint with the address of another present master is that master's, and has come here with a slot.
	if parts := strings.Split(found.text, ","); len(parts) == 6 &&
		!slices.ContainsFunc(t.Shards(), func(other *transport.Shard) bool { return other != sh && other.Addr == parts[1] }) {
		found.checkpoint = checkpoint{parts[0], parts[1], changelog.Position{ID: changelog.ParseID(parts[2]), Digest: parts[3]}, parts[4] == "true", parts[5]}
	}
	return found, nil
}
