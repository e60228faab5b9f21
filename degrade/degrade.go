package degrade

import "errors"

// Why a load was refused. Package tiered wraps them in its ErrUnavailable.
var (
	// ErrRateLimited means that the rate limit had no turn to give in time.
	ErrRateLimited = errors.New("the database's rate limit is used up")
	// ErrOverloaded means that no slot came free in time.
	ErrOverloaded = errors.New("the database's concurrency limit is reached")
	// ErrBreakerOpen means that the cache's recent loads have failed.
	ErrBreakerOpen = errors.New("the database's breaker is open")
	// ErrShed means that the level does not allow this cache to load.
	ErrShed = errors.New("loads are shed at this level")
)

// Stats is a snapshot of a group's guard.
type Stats struct {
	Level  Level  `json:"level"`
	Reason string `json:"reason"`
	// Manual is set if Level was set by hand. Automatic is what it would be otherwise.
	Manual    bool  `json:"manual"`
	Automatic Level `json:"automatic"`
	// AutomaticReason and Cause say why Automatic is what it is, also while the level is set by hand.
	AutomaticReason string `json:"automatic_reason"`
	Cause           Cause  `json:"cause,omitempty"`
	// Recovering is set once the cause has gone, while Automatic steps down to normal.
	Recovering bool `json:"recovering"`
	// History holds the last 64 changes, oldest first.
	History []Change `json:"history"`

	// Rate is the fleet's loads a second, and Share this instance's at present; 0 is no limit.
	Rate  float64 `json:"rate"`
	Share float64 `json:"share"`
	// ConfiguredRate is what Rate is while the rate switch is off.
	ConfiguredRate float64 `json:"configured_rate"`
	// Instances is what Rate is divided by for an equal share.
	Instances     int `json:"instances"`
	MaxConcurrent int `json:"max_concurrent"`
	// Limit is how many loads may run at once at present. It is below MaxConcurrent while the database is overloaded.
	Limit   int `json:"limit"`
	Running int `json:"running"`
	Waiting int `json:"waiting"`

	// Tenants are those that have had the most loads refused or failed lately: at most five, the worst first.
	Tenants []TenantStats `json:"tenants"`
	// TenantBreakers is how many tenants' own breakers are open.
	TenantBreakers int `json:"tenant_breakers"`
}

// TenantStats counts one tenant's loads over the last 5 to 10 seconds.
// The loads that have no tenant count as one tenant for each cache.
type TenantStats struct {
	// Name is what the cache's Tenant function returned, cut to 100 bytes. Cache is set in its place for loads without a tenant.
	Name  string `json:"name,omitempty"`
	Cache string `json:"cache,omitempty"`
	// Wanted counts all of its loads, Refused those that a limit or its breaker stopped, and Failed those that ran and failed.
	Wanted  int `json:"wanted"`
	Refused int `json:"refused"`
	Failed  int `json:"failed"`
	// BreakerOpen is set while a breaker of its own stops its loads.
	BreakerOpen bool `json:"breaker_open"`
}
