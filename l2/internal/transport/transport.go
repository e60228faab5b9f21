// Package transport carries commands to Redis, and knows which of its masters are in use.
//
// A shard is one master. A caller's commands are split by shard (calls.go, routes.go) and queued in
// one of its lanes (lane.go), whose workers send all that has piled up in one pipeline (exchange.go).
// A read that has no others to wait for needs no worker (direct.go).
// A shard goes out of use when it fails or falls silent (shard.go, watchdog.go), and one goroutine
// for each shard watches it and brings it back (watch.go). slow.go says when one that answers is slow,
// health.go adds up the shards' states, and outage.go times an outage.
// command.go makes commands and sorts their errors, spans.go makes those on many keys, and identity.go tells one server from its successor.
//
// Its one Redis key is "#watch", in a slot of each shard. Nothing is ever stored under it.
//
// Invariants:
//   - A caller of Send, Do or Ask can leave on time whatever timeouts the client has. It does
//     no I/O, except on a connection of the transport's own that is closed when it has to leave.
//   - A shard is read only after it has passed the check that was given to [Transport.Start], and
//     only for as long as the connection that it had before that check has not broken.
//   - A command may run twice, or after its caller has given up. Every script must allow for that.
package transport

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// startupWait is how long Start waits for a Redis that neither answers nor refuses.
const startupWait = 500 * time.Millisecond

// Transport is one instance's way to Redis. It also owns the goroutines of the parts that use it.
type Transport struct {
	// Config has the settings in force, with the client in place of the URL.
	Config wire.Config
	Logger *slog.Logger
	// IOTimeout bounds work in the background, which may have connections to set up.
	IOTimeout time.Duration
	// Abort ends Life and all calls to Redis.
	Life  context.Context
	Abort func()

	conn    *redisconn.Conn
	check   func(*Shard) error
	routing routing
	health  health
	// oneServer is cleared by the first CROSSSLOT error, since a proxy can hide shards behind one address.
	oneServer atomic.Bool

	workers sync.WaitGroup
}

// New checks the URL or the client. It sends nothing.
func New(cfg wire.Config, logger *slog.Logger) (*Transport, error) {
	t := &Transport{Config: cfg, Logger: logger, IOTimeout: max(time.Second, 2*cfg.Timeout)}
	var err error
	if t.conn, err = redisconn.Open(cfg.URL, cfg.Client, t.IOTimeout); err != nil {
		return nil, err
	}
	t.Config.URL, t.Config.Client = "", t.conn.UniversalClient
	t.oneServer.Store(!t.conn.Clustered())
	t.health.refusalLog.Interval = time.Minute // a full Redis refuses many requests

	life, stop := context.WithCancel(context.Background())
	t.Life, t.Abort = life, sync.OnceFunc(func() {
		stop()
		_ = t.conn.Close()
	})
	t.initRoutes()
	return t, nil
}

// Start connects in the background, and waits briefly for the outcome of the first attempt.
// A shard comes into use once check has passed it. reachable is told whenever the log's shard comes into use or goes out of it.
func (t *Transport) Start(check func(*Shard) error, reachable func(up bool)) {
	t.check, t.health.reachable = check, reachable
	t.Go(t.timeOutages)
	if t.Clustered() {
		t.Go(t.keepRouting)
	} else {
		t.LogShard().start()
	}
	ctx, cancel := context.WithTimeout(t.Life, max(startupWait, t.Config.Timeout))
	defer cancel()
	if t.Await(ctx, t.health.tried.Load) && t.Up() {
		// A new group's first reads should find the other shards in use too.
		ctx, cancel := context.WithTimeout(ctx, startupWait/2)
		defer cancel()
		t.Await(ctx, t.AllUp)
	}
}

// Await waits until holds is true, and reports false if ctx ends first. It asks again after each change of the shards.
func (t *Transport) Await(ctx context.Context, holds func() bool) bool {
	for changed := t.Changed(); !holds(); changed = t.Changed() {
		if !wait.Until(ctx, changed) {
			return false
		}
	}
	return true
}

// ControlKey returns a key in the log's Cluster slot, so that one script can reach it and the log.
func (t *Transport) ControlKey(name string) string {
	return t.Config.Prefix + ":#{" + t.Config.Prefix + "}:" + name
}

// OneServer reports whether one script can reach any keys.
func (t *Transport) OneServer() bool { return t.oneServer.Load() }

// Go runs work on a goroutine that Close waits for. It must return once Life has ended.
func (t *Transport) Go(work func()) { t.workers.Go(work) }

// Close aborts, and waits for the goroutines.
func (t *Transport) Close() {
	t.Abort()
	t.workers.Wait()
}
