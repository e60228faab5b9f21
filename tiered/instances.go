package tiered

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// listMaxAge is how long the list of instances is reused before Redis is read again.
const listMaxAge = time.Second

// FleetStats lists the instances that share a group's Redis prefix.
type FleetStats struct {
	// At is when the other instances were read from Redis. It is zero if they never were.
	At time.Time `json:"at,omitzero"`
	// Instances is sorted by name, and always has this one.
	Instances []InstanceStatus `json:"instances"`
}

// InstanceStatus is what is known of one instance.
type InstanceStatus struct {
	// Name is what [Group.Instance] returns there.
	Name string `json:"name"`
	Self bool   `json:"self"`
	// Silent is set after 6 s without a report: the instance has died or cannot reach
	// Redis. It stays listed for ten minutes. One that has closed is not listed.
	Silent bool `json:"silent"`
	// LastReport is when Redis last heard from it, on this instance's clock.
	LastReport time.Time `json:"last_report"`
	// Report is nil if the instance has made none yet, or its last one cannot be read.
	Report *InstanceReport `json:"report"`
}

// Instance returns the name of this instance of the group: the host's, a slash and a random
// part. Its status, its logger's lines, Redis's log and [Group.Fleet] all use that name.
func (g *Group) Instance() string { return g.instance }

// Fleet lists the fleet's instances, which without Redis is this one. It reads Redis at
// most once a second, however often it is called. With an error, the result
// still has this instance as it is now and the others as they were last read.
func (g *Group) Fleet(ctx context.Context) (FleetStats, error) {
	list, err := g.lastList.get(ctx, g.life, g.redis.Members)
	stats := FleetStats{At: list.at, Instances: []InstanceStatus{
		{Name: g.instance, Self: true, LastReport: time.Now(), Report: new(g.reporter.describe(g, false))},
	}}
	for _, m := range list.members {
		if m.Name != g.instance {
			stats.Instances = append(stats.Instances, statusOf(m, list.at))
		}
	}
	slices.SortFunc(stats.Instances, func(a, b InstanceStatus) int { return cmp.Compare(a.Name, b.Name) })
	return stats, err
}

func statusOf(m wire.Member, readAt time.Time) InstanceStatus {
	status := InstanceStatus{Name: m.Name, Silent: m.Silence > wire.SilentAfter, LastReport: readAt.Add(-m.Silence)}
	if json.Unmarshal([]byte(m.Report), &status.Report) != nil {
		status.Report = nil
	}
	return status
}

// instanceList is the list of instances, with the time at which it was read.
type instanceList struct {
	members []wire.Member
	at      time.Time
}

// listCache keeps the last list of instances, so that concurrent callers share one read of Redis.
type listCache struct {
	mu      sync.Mutex // guards the rest
	last    instanceList
	err     error // of the last try
	triedAt time.Time
	reading chan struct{} // closed when the try under way ends; nil without one
}

func (c *listCache) get(ctx context.Context, life *lifetime, read func(context.Context) ([]wire.Member, error)) (instanceList, error) {
	var err error
	if done := c.refresh(life, read); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if life.ended() {
		err = ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last, cmp.Or(err, c.err)
}

// refresh reads on a goroutine of its own, so that one caller's cancellation does not fail the others.
// It returns a channel that is closed when the read ends, or nil if there is no read to wait for.
func (c *listCache) refresh(life *lifetime, read func(context.Context) ([]wire.Member, error)) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading != nil || time.Since(c.triedAt) < listMaxAge {
		return c.reading
	}
	done := make(chan struct{})
	if life.spawn(func() {
		defer close(done)
		c.store(read(life))
	}) {
		c.reading = done
	}
	return c.reading
}

func (c *listCache) store(list []wire.Member, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading, c.triedAt, c.err = nil, time.Now(), nil
	if err != nil {
		c.err = fmt.Errorf("tiered: reading the fleet from Redis: %w", err)
		return
	}
	c.last = instanceList{list, c.triedAt}
}
