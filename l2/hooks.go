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

var heartbeatScript = changelog.HeartbeatScript(recovery.HeartbeatLua + fleet.HeartbeatLua + tagindex.HeartbeatLua)

// checkShard must pass before a shard is read. The log's shard loses writes only along with their records, which a heartbeat notices.
func (t *tier) checkShard(sh *transport.Shard) error {
	if sh.HasLog() {
		return t.Log.Heartbeat()
	}
	return t.recovery.Shards.Check(sh)
}

func (t *tier) heartbeat(c *changelog.Cursor) (settled bool, err error) {
	keys, args := t.Fleet.HeartbeatArgs(t.Outbox.HasKeys)
	state, err := c.Exchange(heartbeatScript, t.recovery.Joining(), keys, args)
	if err != nil {
		return false, err
	}
	if lost, err := t.recovery.Check(c, state); lost {
		return false, err
	}
	c.Adopt(state)
	t.Fleet.Adopt(state)
	t.Tags.Adopt(state)
	return t.recovery.Proceed(c, state)
}

func (t *tier) written(r changelog.Record) {
	if r.Cache() == wire.TagSpace {
		t.Tags.Hear(r)
	} else if r.Writer() != t.Log.Instance {
		t.Listener.Invalidated(r.Cache(), r.Key())
		t.Outbox.Respell(r)
	}
}

func (t *tier) applied(records []changelog.Record, toEnd bool) {
	for _, r := range records {
		if t.Fleet.Applied(r); r.Kind == changelog.NewEpoch {
			t.recovery.AdoptEpoch(r.Generation, r.Rewound, r.Cause)
		}
	}
	t.Tags.Applied(records, toEnd)
}

func (t *tier) missed() {
	t.Tags.Missed()
	t.Fleet.Roster.Outdated = true
	t.Listener.Missed()
}
