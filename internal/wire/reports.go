package wire

import "time"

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
