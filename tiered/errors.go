package tiered

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wire"
)

// Test for these with [errors.Is].
var (
	// ErrNotFound means that there is no such row. Loaders return or wrap it.
	ErrNotFound = errors.New("tiered: not found")
	// ErrUnavailable means that the guard, the level or a switch refused the
	// call and nothing could stand in. It wraps the reason. Try again later.
	ErrUnavailable = errors.New("tiered: unavailable")
	// ErrPending means that a write or a switch holds in this process, and that
	// Redis gets it when it can. There is no need to repeat it.
	ErrPending = errors.New("tiered: done here, pending in Redis")
	// ErrOutdated means that the cache already knows a newer version, and has kept that.
	ErrOutdated = wire.ErrOutdated
	// ErrClosed means that the group has been closed.
	ErrClosed = errors.New("tiered: closed")
	// ErrInvalidKey means that a key is longer than [MaxKeyBytes] or has no text form.
	ErrInvalidKey = entry.ErrInvalidKey
	// ErrInvalidValue means that the codec failed on a value, or that it is past
	// [MaxValueBytes] or [MaxValueDepth]. The key was invalidated.
	ErrInvalidValue = errors.New("tiered: invalid value")
	// ErrLockLost means that [Cache.Update] could not keep its lock, so another
	// update may have run at the same time. The key was invalidated.
	ErrLockLost = errors.New("tiered: the key's lock was lost")
	// ErrNoLoader means that a cache without Load or LoadMany was asked to load.
	ErrNoLoader = errors.New("tiered: the cache has no Load; use GetOrLoad or GetIfPresent")
	// ErrCycle means that a loader needs, through its own reads, the key that it is loading.
	ErrCycle = errors.New("tiered: loaders need each other in a cycle")
)

var (
	errStatic       = errors.New("the static switch is on")
	errLeaseWait    = errors.New("another instance's load did not finish within LoadTimeout")
	errUnattributed = errors.New("LoadMany's error is some key's answer, and LoadTimeout ran out before that key was found")
)

// excusedError marks an error as the database's answer, which it stays if another cache's loader returns it.
type excusedError struct{ error }

func (e excusedError) Unwrap() error { return e.error }

func unavailable(reason error) error { return fmt.Errorf("%w: %w", ErrUnavailable, reason) }

func pending(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrPending, cause)
}

// Why a stale value has stood in, when nothing has failed.
var (
	errRenewing        = errors.New("the value has expired, and is being renewed in the background")
	errQueued          = errors.New("the value has expired, and its load is waiting for the database's budget")
	errSoftTimeout     = fmt.Errorf("no fresh value within SoftTimeout: %w", context.DeadlineExceeded)
	errBuiltOnStale    = errors.New("built on a stale value")
	errBuiltOnFallback = errors.New("built on the fallback")
)
