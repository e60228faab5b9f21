package wire

import "time"

// LagThreshold is for how long a link that shows no fault may be silent before that
// counts as lag. An idle log is known to have been read to its end only a few times a second.
const LagThreshold = time.Second

// Status is the Redis tier's state and counters.
type Status struct {
	Health
	Following      bool
	Lag            time.Duration
	Outbox         int
	OutboxBytes    int64
	Gaps, Losses   uint64
	Sent, Received uint64
	// Replays counts the losses that were made good by sending the lost writes
	// again, and Replayed the keys and Clears that this instance sent for that.
	Replays, Replayed uint64
}
