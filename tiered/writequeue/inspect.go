package writequeue

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered"
)

// asidePage is how many writes SetAside reads in one call to Redis. It is small because each value can be large.
const asidePage = 16

// Stats describes the whole fleet's queue.
type Stats struct {
	Waiting  int64         // writes not yet applied, counting those being applied
	SetAside int64         // writes that failed MaxAttempts times
	Bytes    int64         // of the keys and values, waiting or set aside
	Oldest   time.Duration // how long the oldest waiting write has waited
}

// Stats reads the queue's figures from Redis, one partition after another.
func (q *Queue[K, V]) Stats(ctx context.Context) (Stats, error) {
	if q.open.Err() != nil {
		return Stats{}, q.wrap(tiered.ErrClosed)
	}
	var s Stats
	for _, p := range q.partitions {
		figures, err := p.run(ctx, statsScript).Int64Slice()
		if err != nil {
			return Stats{}, q.wrap(err)
		}
		s.Waiting += figures[0]
		s.SetAside += figures[1]
		s.Bytes += figures[2]
		s.Oldest = max(s.Oldest, time.Duration(figures[3])*time.Microsecond)
	}
	return s, nil
}

// Failed is a write that was set aside. Its key and value are as stored, because
// the failure may be that they do not decode.
type Failed struct {
	Key      string // for the cache's ParseKey
	Value    []byte // for the Codec's Unmarshal
	Delete   bool
	Sequence int64
	Attempts int
	Reason   string // the last attempt's error, cut to 2 KiB

	stream, id string
	size       int64
}

// SetAside lists the writes that were set aside, each key's in order. It ends
// at the first error. Discard may be called meanwhile.
func (q *Queue[K, V]) SetAside(ctx context.Context) iter.Seq2[Failed, error] {
	return func(yield func(Failed, error) bool) {
		if q.open.Err() != nil {
			yield(Failed{}, q.wrap(tiered.ErrClosed))
			return
		}
		for _, p := range q.partitions {
			for start, more := "-", true; more; {
				page, err := p.run(ctx, asideScript, start, asidePage).Slice()
				if err != nil {
					yield(Failed{}, q.wrap(err))
					return
				}
				for _, entry := range page {
					failed := newFailed(p, entry)
					if !yield(failed, nil) {
						return
					}
					start = "(" + failed.id
				}
				more = len(page) == asidePage
			}
		}
	}
}

func newFailed(p *partition, entry any) Failed {
	reply, _ := redis.NewCmdResult(entry, nil).StringSlice() // asideScript returns lists of strings
	m := parseMessage(reply)
	return Failed{
		Key: m.key, Value: []byte(m.value), Delete: m.op == opDelete,
		Sequence: m.sequence(), Attempts: m.attempts, Reason: m.reason,
		stream: p.aside, id: m.id, size: m.size(),
	}
}

// Discard removes for good a write that SetAside listed, and frees its room.
func (q *Queue[K, V]) Discard(ctx context.Context, failed Failed) error {
	if q.open.Err() != nil {
		return q.wrap(tiered.ErrClosed)
	}
	for _, p := range q.partitions {
		if p.aside == failed.stream {
			return q.wrap(p.run(ctx, discardScript, failed.id, failed.size).Err())
		}
	}
	return q.wrap(errors.New("the write to discard does not come from this queue's SetAside"))
}
