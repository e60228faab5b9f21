package wire

import (
	"context"
	"time"
)

// Reports is the part of a [Tier] through which instances describe themselves to each other.
type Reports interface {
	// Report stores what this instance says of itself. An empty report takes it off the list of Members for good.
	Report(ctx context.Context, report string) error
	Members(context.Context) ([]Member, error)
}

// noReports is the Reports of a group without Redis.
type noReports struct{}

func (noReports) Report(context.Context, string) error      { return nil }
func (noReports) Members(context.Context) ([]Member, error) { return nil, nil }

// Member is an instance as Redis knows it.
type Member struct {
	Name string
	// Silence is the time since Redis last heard from it, on Redis's clock.
	Silence time.Duration
	// Report is the last that it has made, if any.
	Report string
}

// SilentAfter is how long an instance may go unheard before it is listed as silent.
const SilentAfter = 6 * time.Second
