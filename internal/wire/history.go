package wire

import "time"

// Logged is a write or a Clear that the log has.
type Logged struct {
	// At is on Redis's clock.
	At time.Time
	// Writer is the instance that made a write. The log does not say who made a Clear.
	Writer string
	// Cache is empty if all caches were cleared, and is [TagSpace] for a tag.
	Cache, Key string
	Cleared    bool
}
