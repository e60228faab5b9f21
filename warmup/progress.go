package warmup

import (
	"fmt"
	"slices"
	"time"
)

// State says whether a run is under way, or how it ended.
type State string

// The states of a run.
const (
	Running State = "running"
	// Done means that every key was found, absent, invalid, unrelated or a repeat.
	Done State = "done"
	// Full means that the run stopped, with keys left, once it had warmed as many as L1 can hold.
	Full State = "full"
	// Failed means that the source failed, that none of its keys was found, or that some keys failed in spite of retries.
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// maxProblems bounds [Progress.Problems].
const maxProblems = 100

// Progress describes a run, and is its result once it has ended. Its counts only grow during the run.
type Progress struct {
	State State `json:"state"`
	// Trigger is "start-up", "schedule", "manual" or "redis-loss".
	Trigger string `json:"trigger"`
	// Source is "slice", "iterator", "file", "text" or "hot".
	Source string `json:"source"`
	// SourceName says for people where the keys came from: what [Source.Named] was given, a file's name, "hot keys",
	// "a list of keys" or "an iterator". For the Config's Source it is "the configured source", with any of the first three in brackets.
	SourceName string `json:"source_name"`
	Reload     bool   `json:"reload"`

	// Total is how many keys the source has, or 0 while that is unknown, as it is for a file over 8 MiB until its end.
	Total int `json:"total"`
	// Done is how many have been dealt with: the sum of Found, Absent, Failed, Invalid, Unrelated and Repeated.
	Done int `json:"done"`
	// Found have a row: the sum of the next three.
	Found int `json:"found"`
	// Loaded came from the database, and FromRedis from Redis.
	Loaded    int `json:"loaded"`
	FromRedis int `json:"from_redis"`
	// Cached were in L1 already, with no Redis to fill.
	Cached int `json:"cached"`
	// Absent have no row.
	Absent int `json:"absent"`
	Failed int `json:"failed"`
	// Invalid are no keys of this cache.
	Invalid int `json:"invalid"`
	// Unrelated are the Redis keys in a listing that are not this cache's entries.
	Unrelated int `json:"unrelated"`
	// Repeated have come earlier in the source, in any spelling.
	Repeated int `json:"repeated"`
	// Skipped are the keys known to be left when a run stops early. They are no part of Done.
	Skipped int `json:"skipped"`
	// Resident is how many of the run's keys were fresh in L1 when it ended.
	Resident int `json:"resident"`

	// Problems are the first 100 invalid or failed keys.
	Problems []Problem `json:"problems,omitempty"`
	// Error is why the run failed or was cancelled.
	Error     string    `json:"error,omitempty"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Problem is a key that could not be warmed.
type Problem struct {
	// Line counts from 1: the line of a file or text, or the position in another source.
	Line int `json:"line"`
	// Key is cut to 100 characters, and Error to 1,000.
	Key   string `json:"key"`
	Error string `json:"error"`
}

func (p Problem) describe() string { return fmt.Sprintf("line %d: %s", p.Line, p.Error) }

// Status is a snapshot of a runner.
type Status struct {
	// Cache is the cache's name.
	Cache string `json:"cache"`
	// Ready is [Runner.Ready]. Warm is set once a run of the Config's Source has ended [Done] or [Full].
	Ready   bool `json:"ready"`
	Warm    bool `json:"warm"`
	Running bool `json:"running"`
	// Progress is of the run under way, or else of the last one. It is nil before the first.
	Progress *Progress `json:"progress"`
	// Manual is of the last run that was started by hand, under way or not. It stays when other runs follow, and is nil before the first.
	Manual *Progress `json:"manual"`
	// NextAt is when the schedule's next run is due. It is in the past while that waits.
	NextAt time.Time `json:"next_at,omitzero"`
}

func (p *Progress) sum() int {
	return p.Found + p.Absent + p.Failed + p.Invalid + p.Unrelated + p.Repeated
}

func (p *Progress) clone() Progress {
	c := *p
	c.Problems = slices.Clone(p.Problems)
	return c
}
