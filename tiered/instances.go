package tiered

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// listMaxAge is how long the list of instances is reused before Redis is read again.
const listMaxAge = time.Second

// The errors of [Group.DismissInstance].
var (
	// ErrNoInstance means that the fleet lists no instance of that name.
	ErrNoInstance = wire.ErrNoInstance
	// ErrNotSilent means that the instance is still reporting, or has not been unheard for long enough to tell.
	ErrNotSilent = wire.ErrNotSilent
)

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
	// Silent is set once a Redis that answers has not heard from the instance for 6 s. It has died, is frozen
	// or cannot reach Redis; or it closed while Redis was down, and so could not say so. It stays listed for
	// ten minutes, even if Redis loses its data, unless it is dismissed. One that has closed is not listed.
	Silent bool `json:"silent"`
	// ReplacedBy names the instance that has taken a silent one's place, which is then no longer missing.
	// That is one that started after the silent one was last heard, on the same host if there is such a one.
	// It replaces only one, and none if it only makes up for an instance that has closed meanwhile.
	ReplacedBy string `json:"replaced_by,omitempty"`
	// Unknown is set if the instance is not silent, but there is no recent report of it that can be read:
	// it has just started, or Redis is down or has only just come back.
	Unknown bool `json:"unknown"`
	// LastReport is when Redis last heard from it, on this instance's clock.
	LastReport time.Time `json:"last_report"`
	// Report is its last report, or nil if there is none that can be read. That of a silent or
	// unknown instance is out of date, and good only for finding the process.
	Report *InstanceReport `json:"report"`
}

// Instance returns the name of this instance of the group: the host's, a slash and a random
// part. Its status, its logger's lines, Redis's log and [Group.Fleet] all use that name.
func (g *Group) Instance() string { return g.instance }

// Fleet lists the fleet's instances, which without Redis is this one. It reads Redis at
// most once a second, however often it is called. With an error, the result
// still has this instance as it is now, and names the others, each as silent or unknown.
func (g *Group) Fleet(ctx context.Context) (FleetStats, error) {
	list, err := g.lastList.get(ctx, g.life, g.redis.Members)
	stats := FleetStats{At: list.at, Instances: []InstanceStatus{
		{Name: g.instance, Self: true, LastReport: time.Now(), Report: new(g.reporter.describe(g, false))},
	}}
	if err != nil {
		list = instanceList{g.redis.RememberedMembers(), time.Now()}
	}
	for _, m := range list.members {
		if m.Name != g.instance {
			stats.Instances = append(stats.Instances, statusOf(m, list.at))
		}
	}
	slices.SortFunc(stats.Instances, func(a, b InstanceStatus) int { return cmp.Compare(a.Name, b.Name) })
	return stats, err
}

// DismissInstance takes a silent instance off the list that [Group.Fleet] gives on every instance.
// It is listed again if Redis hears from it. Dismissing it twice is no error.
//
// The error wraps [ErrNoInstance] or [ErrNotSilent] if the name is not that of a silent instance. With
// any other error Redis has not confirmed the dismissal, and the call may be repeated.
func (g *Group) DismissInstance(ctx context.Context, name string) error {
	if !g.life.enter() {
		return ErrClosed
	}
	defer g.life.leave()
	if name == g.instance {
		return ErrNotSilent
	}
	defer g.lastList.expire()
	err := g.redis.Dismiss(ctx, name)
	if err == nil || errors.Is(err, ErrNoInstance) || errors.Is(err, ErrNotSilent) {
		return err
	}
	return fmt.Errorf("tiered: dismissing an instance in Redis: %w", err)
}

func statusOf(m wire.Member, readAt time.Time) InstanceStatus {
	status := InstanceStatus{Name: m.Name, Silent: m.Silent, ReplacedBy: m.ReplacedBy, Unknown: m.Unknown, LastReport: readAt.Add(-m.Silence)}
	if json.Unmarshal([]byte(m.Report), &status.Report) != nil || status.Report == nil {
		status.Report, status.Unknown = nil, !m.Silent
	} else if checkInstanceURL(status.Report.URL) != nil { // whoever can write to Redis may have put it there
		status.Report.URL = ""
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

// expire makes the next caller read Redis.
func (c *listCache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.triedAt = time.Time{}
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
