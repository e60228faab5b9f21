package l2

import (
	"log/slog"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/outbox"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

func (t *tier) BeginAnnouncement() wire.Announcement { return t.announcer.Begin() }

// carryingOutbox is the outbox as package announce uses it.
type carryingOutbox struct {
	*outbox.Outbox
	t *tier
}

// DeleteAs also drops the keys from L1, as any write by this instance does. If it left that to the log's reader,
// a value could be built from an old entry meanwhile, and be stored in Redis as newer than the write.
func (c carryingOutbox) DeleteAs(writer, cache, terms string, keys []string) error {
	defer c.t.Tags.EndWrite(c.t.Tags.BeginWrite())
	err := c.Outbox.DeleteAs(writer, cache, terms, keys)
	for _, key := range keys {
		c.t.Listener.Invalidation(cache, key)()
	}
	return err
}

// reconnect returns a transport for what must go on after Close. It has no log, and reports to nobody.
func reconnect(cfg Config) (*transport.Transport, error) {
	t, err := transport.New(wire.Config(cfg), slog.New(slog.DiscardHandler))
	if err == nil {
		t.Start(func(*transport.Shard) error { return nil }, func(bool) {})
	}
	return t, err
}
