package l2

import (
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

// connect returns a cache's space once every shard is in use.
func connect(t *testing.T, cfg Config) *Space {
	t.Helper()
	return connectLogged(t, cfg, slog.New(slog.DiscardHandler))
}

func connectLogged(t *testing.T, cfg Config, logger *slog.Logger) *Space {
	t.Helper()
	if cfg.Prefix == "" {
		cfg.Prefix = "shop"
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = 2 * time.Second
	}
	store, err := OpenAs("THISINSTANCE", cfg, logger, deaf{}, wire.NewBoard())
	succeed(t, err)
	t.Cleanup(func() { store.Close() })
	space := store.Space("users", 0)
	redistest.Eventually(t, "every shard is in use", func() bool { return store.t.AllUp() && store.Following() && space.Readable() })
	return space
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (sp *Space) lookUp(key string) wire.Reply {
	return sp.Lookup(ctx, new(wire.Budget), []string{key})[0]
}

func (sp *Space) claim(key string) wire.Reply {
	return sp.Claim(ctx, new(wire.Budget), []wire.Claim{{Key: key}}, time.Minute)[0]
}

func (sp *Space) commit(lease wire.Grant, value *wire.Value) wire.FillOutcome {
	return sp.Commit(new(wire.Budget), []wire.Fill{{Grant: lease, Value: value}})[0]
}
