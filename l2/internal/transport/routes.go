package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

// rerouteEvery is how often a Cluster is asked for its slots at most.
const rerouteEvery = 200 * time.Millisecond

var errNoMaster = errors.New("the Cluster has no master for the log's slot")

// routing keeps the routes up to date.
type routing struct {
	current atomic.Pointer[routes]
	stale   wait.Bell // rung when they may have changed
	// unknown stands for the masters of a Cluster that are not known yet, and is never in use. It is nil without Cluster.
	unknown *Shard
}

// routes says which shard has which key. A change makes a new one.
type routes struct {
	revision uint64
	slots    []route // one for all keys, or one for each slot of a Cluster
	shards   []*Shard
	log      *Shard
}

type route struct {
	shard *Shard
	since uint64 // the revision in which the shard got the slot
}

func (t *Transport) initRoutes() {
	whole := t.newShard(t.conn.Whole())
	t.routing.current.Store(&routes{slots: []route{{shard: whole}}, shards: []*Shard{whole}, log: whole})
	if t.routing.stale = wait.NewBell(); t.conn.Clustered() {
		t.routing.unknown = whole
	}
}

func (r *routes) ofCommand(c Command) route {
	key, _ := c.KeyAndArgs()
	return r.of(key)
}

func (r *routes) of(key string) route {
	if len(r.slots) == 1 {
		return r.slots[0]
	}
	return r.slots[redisconn.Slot(key)]
}

// laneFor returns nil for a read from a master that has not been checked since it got the slot.
func (r *routes) laneFor(req Request, c Command, size int) *lane {
	route := r.ofCommand(c)
	switch sh := route.shard; {
	case req.Reads && sh.checked.Load() < route.since:
		return nil
	case max(size, req.ReplyBytes) > LargeValue:
		return &sh.bulk
	case req.Reads:
		return &sh.reads
	default:
		return &sh.writes
	}
}

// Clustered reports whether the client is a Cluster's.
func (t *Transport) Clustered() bool { return t.routing.unknown != nil }

// Shards returns the shards, sorted by address.
func (t *Transport) Shards() []*Shard { return t.routing.current.Load().shards }

// ShardOf returns the shard that has a key.
func (t *Transport) ShardOf(key string) *Shard { return t.routing.current.Load().of(key).shard }

// LogShard returns the shard that has the log and the other control keys.
func (t *Transport) LogShard() *Shard { return t.routing.current.Load().log }

// RoutesRevision grows whenever slots move.
func (t *Transport) RoutesRevision() uint64 { return t.routing.current.Load().revision }

// mayFollow reports whether err is a redirection that is safe to follow. A slot that migrates between two masters
// in use, or to one that has no slots yet, loses no writes. Any other master may be a promoted replica, and must be checked first.
func (t *Transport) mayFollow(err error) bool {
	if err == nil || !t.Clustered() {
		return false
	}
	addr, asked := redis.IsAskError(err)
	if !asked {
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return redis.IsTryAgainError(err)
		}
		t.routing.stale.Ring()
	}
	shards := t.Shards()
	if i := slices.IndexFunc(shards, func(sh *Shard) bool { return sh.master.Is(addr) }); i >= 0 {
		return shards[i].Up()
	}
	return asked
}

// keepRouting asks for the slots at once, and again after each sign of a change. Each failed probe of a shard is such a sign.
func (t *Transport) keepRouting() {
	for open := true; open; open = wait.Sleep(t.Life, rerouteEvery) && wait.Until(t.Life, t.routing.stale) {
		if err, unknown := t.refreshRoutes(), t.routing.unknown; unknown.HasLog() {
			unknown.Fail(cmp.Or(err, errNoMaster))
		} else if err != nil || slices.Contains(t.Shards(), unknown) {
			t.routing.stale.Ring()
		}
	}
}

func (t *Transport) refreshRoutes() error {
	ctx, cancel := context.WithTimeout(t.Life, 2*t.IOTimeout)
	defer cancel()
	masters, err := t.conn.Masters(ctx)
	if err != nil {
		return err
	}
	old := t.routing.current.Load()
	next := t.reassign(old, masters)
	if slices.Equal(old.slots, next.slots) {
		return nil
	}
	t.routing.current.Store(next)
	for _, sh := range old.shards {
		if sh != t.routing.unknown && !slices.Contains(next.shards, sh) {
			sh.retire()
		}
	}
	for _, sh := range next.shards {
		if sh != t.routing.unknown && !slices.Contains(old.shards, sh) {
			sh.start()
		} else if sh.gained.Load() == next.revision {
			t.Go(sh.checkGainedSlots)
		}
	}
	t.reportChange(false)
	return nil
}

// reassign returns the routes that follow old. A slot whose master has failed stays where it was.
func (t *Transport) reassign(old *routes, masters []*redisconn.Master) *routes {
	next := &routes{revision: old.revision + 1, slots: make([]route, len(masters))}
	byMaster, listed := map[*redisconn.Master]*Shard{}, map[*Shard]bool{}
	for _, sh := range old.shards {
		byMaster[sh.master] = sh
	}
	for slot, master := range masters {
		r := old.slots[slot%len(old.slots)]
		if master != nil && master != r.shard.master {
			if byMaster[master] == nil {
				byMaster[master] = t.newShard(master)
			}
			r = route{byMaster[master], next.revision}
			r.shard.gained.Store(next.revision)
		}
		if next.slots[slot] = r; !listed[r.shard] {
			listed[r.shard], next.shards = true, append(next.shards, r.shard)
			r.shard.hashTag.Store(new(":{" + redisconn.Tag(slot) + "}"))
		}
	}
	next.log = next.of(t.ControlKey("log")).shard
	slices.SortFunc(next.shards, func(a, b *Shard) int { return strings.Compare(a.Addr, b.Addr) })
	return next
}
