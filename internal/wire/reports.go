package wire

import (
	"context"
	"errors"
	"time"
)

// Reports is the part of a [Tier] through which instances describe themselves to each other.
type Reports interface {
	// Report stores what this instance says of itself: a JSON object, whose field uptime_ns says for how long it has run.
	// An empty report takes it off the list of Members for good.
	Report(ctx context.Context, report string) error
	// Members reads the list of instances, which is in no order.
	Members(context.Context) ([]Member, error)
	// RememberedMembers is the list as far as this instance can give it without Redis. All who are not silent are unknown.
	RememberedMembers() []Member
	// Dismiss takes a silent instance off every instance's list, until Redis hears from it again.
	Dismiss(ctx context.Context, instance string) error
}

// Why an instance cannot be dismissed.
var (
	ErrNoInstance = errors.New("tiered: the fleet has no such instance")
	ErrNotSilent  = errors.New("tiered: the instance is not silent")
)

// noReports is the Reports of a group without Redis.
type noReports struct{}

func (noReports) Report(context.Context, string) error      { return nil }
func (noReports) Members(context.Context) ([]Member, error) { return nil, nil }
func (noReports) RememberedMembers() []Member               { return nil }
func (noReports) Dismiss(context.Context, string) error     { return ErrNoInstance }

// Member is an instance of the fleet.
type Member struct {
	Name string
	// Silence is the time since Redis last heard from it, on Redis's clock.
	Silence time.Duration
	// Report is the last that it has made, if Redis has that.
	Report string
	// Silent is set if it has gone unheard for SilentAfter while Redis could have heard it.
	// Unknown is set if it is not silent, but has no recent report.
	Silent, Unknown bool
	// ReplacedBy names the instance that has taken the place of a silent one.
	ReplacedBy string
}

// SilentAfter is how long an instance may go unheard before it is listed as silent.
const SilentAfter = 6 * time.Second
