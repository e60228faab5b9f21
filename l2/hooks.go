package l2

import (
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/fleet"
	"github.com/tiercache/tiercache/l2/internal/recovery"
	"github.com/tiercache/tiercache/l2/internal/tagindex"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// No part imports one above it. What the transport and the log have to tell those parts passes through this file.

var (
	heartbeatScript      = changelog.HeartbeatScript(recovery.HeartbeatLua + fleet.HeartbeatLua + tagindex.HeartbeatLua)
	shortHeartbeatScript = changelog.ShortHeartbeatScript(recovery.ShortHeartbeatLua + fleet.ShortHeartbeatLua + tagindex.ShortHeartbeatLua)
)

// checkShard must pass before a shard is read. The log's shard loses writes only along with their records, which a heartbeat notices.
func (t *tier) checkShard(sh *transport.Shard) error {
	if sh.HasLog() {
		return t.Log.Heartbeat()
	}
	return t.recovery.Shards.Check(sh)
}

// exchange runs the script of a short heartbeat if that will do, and else that of a full one.
func (t *tier) exchange(c *changelog.Cursor) (*changelog.State, error) {
	if !t.Fleet.NeedsFullHeartbeat() {
		if state, err := c.ShortExchange(shortHeartbeatScript, t.Fleet.ShortHeartbeatArgs()...); state != nil || err != nil {
			return state, err
		}
	}
	keys, args := t.Fleet.HeartbeatArgs(t.Outbox.HasKeys)
	return c.Exchange(heartbeatScript, t.recovery.Joining(), keys, args)
}

func (t *tier) heartbeat(c *changelog.Cursor) (settled bool, err error) {
	state, err := t.exchange(c)
	if err != nil {
		return false, err
	}
	if lost, err := t.recovery.Check(c, state); lost {
		return false, err
	}
	c.Adopt(state)
	t.Fleet.Adopt(state)
	t.Tags.Adopt(state)
	t.Caches.AdoptSettle(state.Fields)
	if !t.Log.Recovering.Load() { // a recovery comes first, as it does for the outbox
		t.announcer.Adopt(state.Fields, state.Millis)
	}
	return t.recovery.Proceed(c, state)
}

// prepare returns what the parts and L1 do about a record of the log, if anything.
func (t *tier) prepare(r changelog.Record) func() {
	switch {
	case r.Kind == changelog.NewEpoch:
		return func() { t.recovery.AdoptEpoch(r.Generation, r.Rewound, r.Cause) }
	case r.Kind != changelog.Write:
		return func() { t.Fleet.Applied(r) }
	case r.Cache() == wire.TagSpace:
		return func() { t.Tags.Hear(r) }
	case r.Writer() == t.Log.Instance:
		return nil
	}
	return inTurn(inTurn(t.Tags.Noting(r), t.Listener.Invalidation(r.Cache(), r.Key())), t.Outbox.Respelling(r))
}

// inTurn joins two effects, of which one may be nil.
func inTurn(first, second func()) func() {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func() { first(); second() }
}

func (t *tier) applied(records []changelog.Record, toEnd bool) {
	t.Tags.Applied(records, toEnd)
	if len(records) > 0 {
		t.Fleet.Reached(records[len(records)-1].ID)
	}
}

func (t *tier) missed() {
	t.Tags.Missed()
	t.Fleet.Missed()
	t.Listener.Missed()
}
