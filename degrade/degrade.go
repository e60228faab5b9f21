// Package degrade holds the settings, levels, errors and statistics of the guard
// that protects a group's database.
//
// The guard applies a rate limit, a concurrency limit and a breaker for each
// cache, and sets the group's [Level] from how its loads fare. Give a [Config] to
// tiered.NewGroup, which starts the guard.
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
	Running       int `json:"running"`
	Waiting       int `json:"waiting"`
}
