package l2

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

// rerouteEvery is how often a Cluster is asked for its slots at most.
const rerouteEvery = 200 * time.Millisecond

// routes says which shard has which key. A change makes a new one.
type routes struct {
	version uint64
	slots   []route // one for all keys, or one for each slot of a Cluster
	shards  []*shard
}

type route struct {
	shard *shard
	since uint64 // the version in which the shard got the slot
}

func (r *routes) of(key string) route {
	if len(r.slots) == 1 {
		return r.slots[0]
	}
	return r.slots[redisconn.Slot(key)]
}

// laneFor returns nil for a read from a master that has not been checked since it got the slot.
func (r *routes) laneFor(req request, c command, size int) *lane {
	route := r.of(c.key())
	switch sh := route.shard; {
	case req.reads && sh.checked.Load() < route.since:
		return nil
	case max(size, req.replyBytes) > largeValue:
		return &sh.bulk
	case req.reads:
		return &sh.reads
	default:
		return &sh.writes
	}
}

func (s *Store) clustered() bool { return s.unrouted != nil }

func (s *Store) shards() []*shard { return s.routes.Load().shards }

func (s *Store) shardOf(key string) *shard { return s.routes.Load().of(key).shard }

func (s *Store) logShard() *shard { return s.health.log.Load() }

// mayFollow reports whether err sends a command on to a master that may be used for it.
// Keys lose nothing by moving between two masters in use, or to one that has no slots yet.
func (s *Store) mayFollow(err error) bool {
	if err == nil || !s.clustered() {
		return false
	}
	addr, asked := redis.IsAskError(err)
	if !asked {
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return redis.IsTryAgainError(err)
		}
		signal(s.reroute)
	}
	shards := s.shards()
	if i := slices.IndexFunc(shards, func(sh *shard) bool { return sh.master.Is(addr) }); i >= 0 {
		return shards[i].up()
	}
	return asked
}

// keepRouting asks for the slots after each sign of a change. A shard that is away keeps giving them.
func (s *Store) keepRouting() {
	for {
		select {
		case <-s.reroute:
		case <-s.life.Done():
			return
		}
		if err := s.refreshRoutes(); err != nil || slices.Contains(s.shards(), s.unrouted) {
			signal(s.reroute)
		}
		wait.Sleep(s.life, rerouteEvery)
	}
}

func (s *Store) refreshRoutes() error {
	s.routing.Lock()
	defer s.routing.Unlock()
	ctx, cancel := context.WithTimeout(s.life, 2*s.ioTimeout)
	defer cancel()
	masters, err := s.conn.Masters(ctx)
	if err != nil {
		return err
	}
	old := s.routes.Load()
	next := s.reassign(old, masters)
	if slices.Equal(old.slots, next.slots) {
		return nil
	}
	s.routes.Store(next)
	s.health.log.Store(next.of(s.controlKeys[0]).shard)
	for _, sh := range old.shards {
		if sh != s.unrouted && !slices.Contains(next.shards, sh) {
			sh.retire()
		}
	}
	for _, sh := range next.shards {
		if sh != s.unrouted && !slices.Contains(old.shards, sh) {
			sh.start()
		} else if sh.gained.Load() == next.version {
			s.workers.Go(sh.checkGainedSlots)
		}
		signal(sh.wake)
	}
	s.reportReachable()
	s.outbox.signal() // the log may have moved to a shard that is in use
	return nil
}

// reassign returns the routes that follow old. A slot whose master has failed stays where it was.
func (s *Store) reassign(old *routes, masters []*redisconn.Master) *routes {
	next := &routes{version: old.version + 1, slots: make([]route, len(masters))}
	byMaster, listed := map[*redisconn.Master]*shard{}, map[*shard]bool{}
	for _, sh := range old.shards {
		byMaster[sh.master] = sh
	}
	for slot, master := range masters {
		r := old.slots[slot%len(old.slots)]
		if master != nil && master != r.shard.master {
			if byMaster[master] == nil {
				byMaster[master] = s.newShard(master)
			}
			r = route{byMaster[master], next.version}
			r.shard.gained.Store(next.version)
		}
		if next.slots[slot] = r; !listed[r.shard] {
			listed[r.shard], next.shards = true, append(next.shards, r.shard)
			r.shard.tag.Store(new(":{" + redisconn.Tag(slot) + "}"))
		}
	}
	slices.SortFunc(next.shards, func(a, b *shard) int { return strings.Compare(a.addr, b.addr) })
	return next
}
