package wire

import "time"

// Roll is what Redis knows of a fleet's instances.
type Roll struct {
	Members []Member
	// Unnamed counts further instances of an earlier release, whose names the ACL hides.
	Unnamed int
}

// Member is one instance of a [Roll].
type Member struct {
	Name string
	// Silence is the time since Redis last heard from it, on Redis's clock.
	Silence time.Duration
	// Report is the last that it has made, if any.
	Report string
	// Earlier marks an instance of a release that makes no reports.
	Earlier bool
}

// SilentAfter is how long an instance may go unheard before it is listed as silent.
const SilentAfter = 6 * time.Second
