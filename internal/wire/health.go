package wire

import (
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/tally"
)

// ErrBacklog means that Redis is answering, but this process has more calls queued for it than may wait.
var ErrBacklog = errors.New("too many calls are waiting for Redis")

// Shard is the health of one master: a Cluster has several.
type Shard struct {
	// Address is empty where the client does not tell it, and for a Cluster's masters that are not known yet.
	Address   string
	Up        bool
	Slow      bool
	RoundTrip time.Duration
	Failures  uint64
	LastError string
}

// Health says whether Redis answers.
type Health struct {
	// Up is set while every shard is in use.
	Up bool
	// Slow is set while any shard is slow, and RoundTrip is the longest of theirs.
	Slow               bool
	RoundTrip          time.Duration
	Failures, Refusals uint64
	LastError          string
	LastErrorAt        time.Time
	Latency            *tally.Latency
	Shards             []Shard // by address
}
