package l2

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A Cluster master that has been replaced goes on answering until it hears of that. So the instance that
// replays for its successor names it in the shared state, and the others stop trusting it.

const (
	deposedField = "deposed1"
	// deposedFor is how long it stays named. One that is cut off stops answering within seconds.
	deposedFor = 30 * time.Second
)

var (
	deposeScript = newScript("audit", "depose")

	errDeposed = errors.New("the shard's master has been replaced, and has not heard of it")
)

func (m *masters) isDeposed(id string) bool {
	ids := m.deposed.Load()
	return ids != nil && id != unknownServer && slices.Contains(*ids, id)
}

// leaveDeposed puts the masters that a heartbeat finds deposed out of use. They lack the writes since
// then, which all follow the previous heartbeat's tip, so L1 may have older values for those keys. It needs follower.mu.
func (s *Store) leaveDeposed(found *survey, previousTip string) {
	until, ids, _ := strings.Cut(found.state[deposedField], " ")
	if transport.Number(until) < found.millis {
		s.masters.deposed.Store(nil)
		return
	}
	s.masters.deposed.Store(new(strings.Fields(ids)))
	for _, sh := range s.t.Shards() {
		if sh != s.t.LogShard() && sh.Up() && s.masters.isDeposed(s.masters.idOf(sh)) {
			sh.Fail(errDeposed)
		}
	}
	j := &s.follower.journal
	s.forget(slices.DeleteFunc(slices.Clone(j.entries[j.upTo(previousTip)+1:]), func(entry logEntry) bool {
		if kind, _, _ := entry.parts(); kind != "k" {
			return true
		}
		cache, key := entry.written()
		return s.spaceNamed(cache).ShardOf(key).Up()
	}))
}

// confirmers returns the masters without the log that writes are about to go to, by their ids.
func (sp *Space) confirmers(writes []write) map[string]*transport.Shard {
	s := sp.store
	if !s.t.Clustered() {
		return nil
	}
	byID := map[string]*transport.Shard{}
	for _, w := range writes {
		if sh := sp.ShardOf(w.key); sh != s.t.LogShard() {
			if id := sh.ServerID.Load(); id != nil && *id != unknownServer {
				byID[*id] = sh
			}
		}
	}
	return byID
}

// dropDeposed puts those of the masters out of use that the log's script has named as deposed, and reports whether it found any.
func dropDeposed(confirmers map[string]*transport.Shard, deposed string) (found bool) {
	for id := range strings.FieldsSeq(deposed) {
		if sh := confirmers[id]; sh != nil {
			sh.Fail(errDeposed)
			found = true
		}
	}
	return found
}
