package fleettest

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
)

// faultyRedis is a round's Redis, and what can go wrong with it.
type faultyRedis interface {
	URL() string
	// connect returns a way to it through links of the caller's own.
	connect() (l2.Config, []*faultproxy.Proxy)
	// prepare chooses an episode's fault, which is the departure if an instance is departing.
	prepare(departing bool) (fault func())
	// calm returns once the instances have noticed what they must.
	calm()
}

// loss is the log's loss of writes in an episode, if there is one.
type loss struct {
	noticedBefore []uint64 // by each instance
}

// begin is for the moment at which the log's server is dead. versions are those that it comes back with, or nil if none.
func (l *loss) begin(r *round, versions map[int]int64) {
	for _, in := range r.fleet {
		l.noticedBefore = append(l.noticedBefore, in.noticed())
	}
	if versions != nil {
		r.history.rewind = &rewind{r.history.now(), versions, l.noticedBefore}
	}
}

func (l *loss) awaitNoticed(r *round) {
	for i, before := range l.noticedBefore[:min(len(l.noticedBefore), len(r.fleet))] {
		r.fleet[i].awaitNoticed(before)
	}
	l.noticedBefore = nil
}

// writeToLose makes sure that there is one, of a key that nobody reads.
func (r *round) writeToLose() {
	eventually(r.t, func() error { return r.fleet[0].Delete(ctx, keyCount) })
}

// faultyServer restarts: with its data, empty, or from a backup.
type faultyServer struct {
	*round
	*redistest.Server
	backups []backup
	loss    loss
}

type backup struct {
	rdb      []byte
	versions map[int]int64
}

func newFaultyServer(r *round) *faultyServer {
	return &faultyServer{round: r, Server: redistest.Start(r.t)}
}

func (s *faultyServer) connect() (l2.Config, []*faultproxy.Proxy) {
	link := proxyTo(s.t, s.Server)
	if !s.derived {
		return l2.Config{URL: "redis://" + link.Addr()}, []*faultproxy.Proxy{link}
	}
	client := redis.NewClient(&redis.Options{Addr: link.Addr(), ReadTimeout: time.Second, ContextTimeoutEnabled: true, DialerRetries: 1, MaxRetries: -1})
	s.t.Cleanup(func() { _ = client.Close() })
	client.AddHook(&lateLog{stormy: &s.stormy})
	return l2.Config{Client: client}, []*faultproxy.Proxy{link}
}

// lateLog is a go-redis hook that holds up some reads of the log during a storm. The instance then uses the rest of Redis while it has yet to hear of writes.
type lateLog struct {
	callCounter
	stormy *atomic.Bool
}

func (h *lateLog) delay(cmds ...redis.Cmder) {
	if slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Name() == "xread" }) && h.stormy.Load() && rand.IntN(2) == 0 {
		time.Sleep(rand.N(80 * time.Millisecond))
	}
}

func (h *lateLog) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.delay(cmd); return next(ctx, cmd) }
}

func (h *lateLog) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.delay(cmds...); return next(ctx, cmds) }
}

func (s *faultyServer) prepare(departing bool) func() {
	switch choice, older := s.rng.IntN(10), s.rng.IntN(3*(len(s.backups)+1)); {
	case departing:
		return s.prepareDeparture()
	case choice == 0:
		return func() {
			s.history.noteFault("Redis restarts with its data")
			restartIntact(s.Server)
		}
	case choice == 1 && !s.racing:
		return func() { s.restore(backup{}) }
	case choice <= 4 && !s.racing:
		s.backUp()
		return func() { s.restore(s.backups[min(older, len(s.backups)-1)]) }
	}
	return func() {}
}

func (s *faultyServer) backUp() backup {
	s.backups = append(s.backups, backup{s.Backup(), s.versionsNow()})
	s.writeToLose()
	return s.backups[len(s.backups)-1]
}

func (s *faultyServer) restore(from backup) {
	s.history.noteFault("Redis restarts from %d bytes of backup", len(from.rdb))
	s.lossy.Store(true)
	s.Kill()
	s.loss.begin(s.round, from.versions)
	s.Restore(from.rdb)
}

func (s *faultyServer) calm() { s.loss.awaitNoticed(s.round) }

// restartIntact loses nothing, as Save followed by Restart would under load.
func restartIntact(server *redistest.Server) {
	_ = server.Client().ShutdownSave(ctx).Err() // the reply is the connection's end
	server.Restart()
}

// faultyCluster has each of its faults once, in a random order, before any comes again.
type faultyCluster struct {
	*round
	*redistest.Cluster
	faults   []int
	replaced *redistest.Server // in the last episode
	loss     loss
}

const (
	shardFreezes = iota
	shardFailsOver
	shardSplits // it fails over, and the old master goes on answering
	logFailsOver
	clusterFaults
)

func (c *faultyCluster) URL() string { return asUser(c.Cluster.URL()) }

func (c *faultyCluster) connect() (l2.Config, []*faultproxy.Proxy) {
	var links []*faultproxy.Proxy
	via := map[string]string{}
	for _, addr := range c.Addrs() {
		link, err := faultproxy.Start(addr)
		must(c.t, err)
		c.t.Cleanup(link.Close)
		links, via[addr] = append(links, link), link.Addr()
	}
	options := &redis.ClusterOptions{Addrs: c.Addrs(), Username: "cache", Password: password, ReadTimeout: time.Second}
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, via[addr])
	}
	client := redis.NewClusterClient(options)
	c.t.Cleanup(func() { _ = client.Close() })
	return l2.Config{Client: client}, links
}

func (c *faultyCluster) prepare(bool) func() {
	if c.replaced != nil {
		c.Rejoin(c.replaced)
		c.replaced = nil
		settle(c.fleet...)
	}
	if len(c.faults) == 0 {
		c.faults = c.rng.Perm(clusterFaults)
	}
	fault, victim := c.faults[0], masterWithoutLog(c.Cluster)
	c.faults = c.faults[1:]
	switch fault {
	case shardFreezes:
		return func() {
			c.history.noteFault("a shard freezes")
			victim.Freeze()
			time.Sleep(3 * defaultTimeout)
			victim.Thaw()
		}
	case logFailsOver:
		victim = c.MasterOf(logKey)
	}
	cutReplica(c.t, victim, c.ReplicaOf(victim))
	versions := c.versionsNow()
	c.writeToLose()
	return func() {
		c.history.noteFault("%s fails over to a replica that lags (has the log: %t, goes on: %t)", victim.Addr(), fault == logFailsOver, fault == shardSplits)
		c.lossy.Store(true)
		if fault != shardSplits {
			victim.Kill()
		}
		if fault == logFailsOver {
			c.loss.begin(c.round, versions)
		}
		c.replaced = victim
		must(c.t, c.TakeOver(victim).Client().Do(ctx, "config", "set", "masteruser", "", "masterauth", "").Err())
		if fault == shardSplits { // nothing else makes an instance look for the new master
			old := c.links[0][slices.Index(c.Addrs(), victim.Addr())]
			for range 6 {
				old.Cut()
				time.Sleep(defaultTimeout)
			}
		}
	}
}

func (c *faultyCluster) calm() { c.loss.awaitNoticed(c.round) }

func (r *round) disturb(i int, rng *rand.Rand) {
	link := r.links[i][rng.IntN(len(r.links[i]))]
	time.Sleep(upTo(rng, 150*time.Millisecond))
	if i == departed && r.departing && r.departure != dies {
		return // it could be left with unsent writes, and the new epoch for those would hide what its departure is to show
	}
	faults := []struct {
		name       string
		begin, end func()
	}{
		{"stalls", link.Stall, link.Resume},
		{"holds replies", link.StallReplies, link.Resume},
		{"holds replies", link.StallReplies, link.Resume},
		{"is slow", func() { link.Delay(30 * time.Millisecond) }, func() { link.Delay(0) }},
		{"stalls and breaks", link.Stall, func() { link.Cut(); link.Resume() }},
		{"is down", func() { link.Refuse(); link.Cut() }, link.Accept},
	}
	fault, lasts := faults[rng.IntN(len(faults))], upTo(rng, 160*time.Millisecond)
	if r.stormy.Load() {
		r.history.noteFault("link %d %s for %v", i, fault.name, lasts)
		fault.begin()
		time.Sleep(lasts)
		fault.end()
	}
}
