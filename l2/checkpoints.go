package l2

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// checkpointKey starts a shard's checkpoint's key, and names the format's version.
	checkpointKey = "checkpoint1"
	// A checkpoint is moved on this often while the log grows. It expires since resharding leaves old ones behind.
	checkpointEvery, checkpointLife = 500 * time.Millisecond, 10 * time.Minute
	// unknownServer stands for the id of a master that does not give one.
	unknownServer = "-"
)

var checkpointScript = newScript("checkpoint")

// shardCheckpoint says that the master with that id and address had all its writes up to a place in the log.
type shardCheckpoint struct {
	server, addr string
	place        checkpoint
	replayed     bool   // what the masters before it had confirmed is accounted for
	replayer     string // the instance that is replaying from here for a later master
}

func (c shardCheckpoint) String() string {
	return fmt.Sprintf("%s,%s,%s,%s,%t,%s", c.server, c.addr, c.place.id, c.place.digest, c.replayed, c.replayer)
}

func parseShardCheckpoint(text string) shardCheckpoint {
	parts := strings.Split(text, ",")
	if len(parts) != 6 {
		return shardCheckpoint{}
	}
	return shardCheckpoint{parts[0], parts[1], checkpoint{id: parts[2], digest: parts[3]}, parts[4] == "true", parts[5]}
}

// shardState is what lua/checkpoint.lua finds.
type shardState struct {
	server, text string
	checkpoint   shardCheckpoint // zero if there is none of this shard's
	empty        bool
}

// masters is what this instance knows of each shard's master.
type masters struct {
	deposed atomic.Pointer[[]string] // ids, as of the last heartbeat

	mu    sync.Mutex // guards the map and the ids
	known map[*transport.Shard]*master
}

type master struct {
	id string // when it was last found to have all its writes
	// The rest is guarded by the shard's checking.
	identity  transport.Identity
	checkedAt time.Time
	checkedTo string // the cursor at that time
}

func (m *masters) of(sh *transport.Shard) *master {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known[sh] == nil {
		m.known[sh] = new(master)
	}
	return m.known[sh]
}

func (m *masters) idOf(sh *transport.Shard) string {
	known := m.of(sh)
	m.mu.Lock()
	defer m.mu.Unlock()
	return known.id
}

func (m *masters) remember(sh *transport.Shard, id string) {
	known := m.of(sh)
	m.mu.Lock()
	defer m.mu.Unlock()
	known.id = id
}

// compare returns the id that the shard's master had, and whether its slots may have had another master than the one with id.
func (m *masters) compare(sh *transport.Shard, id string) (known string, changed bool) {
	if known = m.idOf(sh); known != "" {
		return known, known != id || id == unknownServer && !sh.Up()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for former, master := range m.known {
		changed = changed || master.id != "" && former.Life.Err() != nil
	}
	return "", changed
}

func (m *masters) forgetAllBut(shards []*transport.Shard) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.known, func(sh *transport.Shard, _ *master) bool { return !slices.Contains(shards, sh) })
}

func (s *Store) keepCheckpointing() {
	for wait.Sleep(s.t.Life, checkpointEvery) {
		shards := s.t.Shards()
		if !slices.ContainsFunc(shards, func(sh *transport.Shard) bool { return !sh.Up() }) && slices.Equal(shards, s.t.Shards()) {
			s.masters.forgetAllBut(shards)
		}
		for _, sh := range shards {
			if sh.Up() && s.t.Up() && !s.recovering() {
				sh.GoBetweenChecks(func() { s.advanceCheckpoint(sh) })
			}
		}
	}
}

// advanceCheckpoint needs sh.checking. It serves the log's shard too, which can lose the log's slot.
func (s *Store) advanceCheckpoint(sh *transport.Shard) {
	m, cursor := s.masters.of(sh), s.follower.position()
	progress := sh.Key(checkpointKey) + cursor.id
	if cursor.id == "" || progress == m.checkedTo && time.Since(m.checkedAt) < checkpointLife/10 {
		return
	}
	found, err := s.readCheckpoint(sh)
	if err != nil {
		return
	}
	cp := found.checkpoint
	if sh == s.t.LogShard() {
		s.masters.remember(sh, found.server)
	} else if found.server != s.masters.idOf(sh) || cp.replayer != "" {
		sh.Fail(errNewMaster)
		return
	}
	same := cp.server == found.server
	if same && idBefore(cursor.id, cp.place.id) {
		cursor = cp.place
	}
	if done, _ := s.writeCheckpoint(sh, found, shardCheckpoint{place: cursor, replayed: same && cp.replayed}); done {
		m.checkedAt, m.checkedTo = time.Now(), progress
	}
}

func (s *Store) readCheckpoint(sh *transport.Shard) (shardState, error) {
	id := &s.masters.of(sh).identity
	found, err := s.runCheckpoint(sh, shardState{}, "")
	if err == nil && found.server == unknownServer && !id.Needed {
		id.Needed = true
		return s.runCheckpoint(sh, shardState{}, "")
	}
	return found, err
}

// writeCheckpoint makes next the checkpoint of the master that was found, and reports false if things have changed since.
func (s *Store) writeCheckpoint(sh *transport.Shard, found shardState, next shardCheckpoint) (bool, error) {
	next.server, next.addr = found.server, sh.Addr
	return s.swapCheckpoint(sh, found, next)
}

func (s *Store) swapCheckpoint(sh *transport.Shard, found shardState, next shardCheckpoint) (bool, error) {
	now, err := s.runCheckpoint(sh, found, next.String())
	return err == nil && now.server == found.server && now.text == next.String(), err
}

func (s *Store) runCheckpoint(sh *transport.Shard, seen shardState, next string) (shardState, error) {
	key := sh.Key(checkpointKey)
	told, err := s.masters.of(sh).identity.Ask(s.t, key)
	if err != nil {
		return shardState{}, err
	}
	c := checkpointScript.On([]string{key}, told, seen.server, seen.text, next, transport.Millis(checkpointLife))
	fields, err := sh.RunOnlyHere(c).StringSlice()
	if err != nil || len(fields) != 3 {
		return shardState{}, cmp.Or(err, fmt.Errorf("the checkpoint's script returned %q", fields))
	}
	found := shardState{server: fields[0], text: fields[1], checkpoint: parseShardCheckpoint(fields[1]), empty: fields[2] == "1"}
	sh.ServerID.Store(&fields[0])
	// One that names another present master has come here with its slot.
	if slices.ContainsFunc(s.t.Shards(), func(other *transport.Shard) bool { return other != sh && other.Addr == found.checkpoint.addr }) {
		found.checkpoint = shardCheckpoint{}
	}
	return found, nil
}
