package degrade

import "time"

// Config sets the database's budget and when the level changes. The zero Config is usable.
type Config struct {
	// Rate is how many loads a second the whole fleet may make. 0 is no limit.
	Rate float64
	// Burst is how many loads the fleet may make at once on top of Rate, and
	// counts as at least one for each instance. The default is one second's worth.
	Burst int
	// Instances is the least size of the fleet to assume while it cannot be
	// counted: without Redis, and for 5 s after Redis returns. The default is 1.
	Instances int
	// MaxConcurrent is the most loads that this process may run at once. It runs
	// fewer while the database is overloaded. The default is 64.
	MaxConcurrent int
	// MaxWait is how long a load may wait for its turn. The default is 1 s; negative, it does not wait.
	MaxWait time.Duration
	// MaxWaiting is how many loads may wait, for a slot or for Rate. The default is 4,096.
	MaxWaiting int

	// BreakerFailures opens a cache's or a tenant's breaker when that many loads have failed,
	// out of the last twice as many. The default is 10.
	BreakerFailures int
	// BreakerDelay is how long an open breaker waits before it lets a probe through. The default is 1 s.
	BreakerDelay time.Duration

	// WarningBelow, ErrorBelow and SevereBelow are the shares of loads that must
	// succeed to stay out of each level. The defaults are 0.99, 0.9 and 0.5.
	WarningBelow, ErrorBelow, SevereBelow float64
	// MinSample is how many loads a rate must cover to raise the level. The default is 20.
	MinSample int
	// Window is how far back rates look. The default is 10 s; it must be between 2 s and 10 min.
	Window time.Duration
	// Calm is how long things must be well for the level to fall one step. The default is 4 s.
	Calm time.Duration

	// OnChange is called with each change of level, in order, from a goroutine of
	// its own, which Close waits for, so it must not call Close. If it falls 64
	// changes behind, further ones are only logged.
	OnChange func(Change)
}
