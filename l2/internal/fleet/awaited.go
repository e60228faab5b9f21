package fleet

import (
	"strings"
	"time"

	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// ReturnWait is how long an instance has to get through to a Redis that answers. It covers go-redis's pause between dials and ours between probes.
const ReturnWait = 5 * time.Second

// Reason says why an instance is awaited. The values are those of lua/awaited.lua.
type Reason byte

const (
	// Silent means that it was running when all heartbeats stopped for a while. That alone shows no outage:
	// the instances may have been killed or starved of CPU. Unless one is shown within ReturnWait, the entry is dropped.
	Silent Reason = 's'
	// Outage means that it was running when Redis restarted, failed over or stopped answering, and has not reported since.
	Outage Reason = 'o'
	// Unsent means that it last reported writes in its outbox, or a Cluster shard that it cannot send writes to.
	Unsent Reason = 'u'
)

// Nobody is the name that is awaited if Redis has restarted while no instance was running.
const Nobody = "-"

// Awaited is an instance that may have writes which Redis lacks. It takes itself off the list with a
// heartbeat that reports an empty outbox. If it vanishes before that, the writes are lost.
type Awaited struct {
	Name   string
	Reason Reason
	// For is how long Redis has been waiting to hear from it.
	For time.Duration
}

// AwaitedIn reads the shared state's field awaited1.
func AwaitedIn(s *changelog.State) (awaited []Awaited) {
	words := strings.Fields(s.Fields["awaited1"])
	if len(words) < 2 || transport.Number(words[0]) != s.Epoch {
		return nil
	}
	for _, word := range words[2:] {
		if name, entry, _ := strings.Cut(word, "="); entry != "" {
			since := min(transport.Number(entry[1:]), s.Millis)
			awaited = append(awaited, Awaited{name, Reason(entry[0]), time.Duration(s.Millis-since) * time.Millisecond})
		}
	}
	return awaited
}
