package drill

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// Only one row in writtenEvery is ever written. A write may rightly remove its row from a cache, so only the rows that
// are never written must be answered during an outage.
const writtenEvery = 10

const mostWarmPasses = 5

func writable(id int64) bool { return id%writtenEvery == writtenEvery-1 }

// verdict is what became of a read.
type verdict int

const (
	answered    verdict = iota
	failed              // with an error, on a key that the instance did not hold
	abandoned           // with an error, on a key that it held
	wrong               // with what the database never had
	overwritten         // with a version older than one written through this instance
	verdictCount
)

// member is an instance, with the drill's record of what it has read and written, against which its answers are judged.
type member struct {
	Instance
	db       *database
	staleFor time.Duration
	written  []atomic.Int64 // by id, the newest version written here
	readAt   []atomic.Int64 // by id, the ReadAt of the newest row that it must hold
	faultAt  atomic.Int64   // when Redis last failed, in Unix nanoseconds
	querying atomic.Int64
	loaded   atomic.Int64 // rows asked of the database
}

func newMember(s Settings, db *database) *member {
	return &member{db: db, staleFor: s.StaleFor, written: make([]atomic.Int64, s.Keys), readAt: make([]atomic.Int64, s.Keys)}
}

func (m *member) read(ctx context.Context, id int64) verdict {
	if !m.db.has(id) {
		return m.readAbsent(ctx, id)
	}
	written, readAt := m.written[id].Load(), m.readAt[id].Load()
	row, err := m.Get(ctx, id)
	held := time.Since(time.Unix(0, readAt)) < m.staleFor
	switch {
	case errors.Is(err, tiered.ErrNotFound):
		return wrong
	case err != nil && !writable(id) && held:
		return abandoned
	case err != nil:
		return failed
	case row.ID != id || row.Version > m.db.versions[id].Load() || row.Text != rowOf(id, row.Version).Text:
		return wrong
	case row.Version < written:
		return overwritten
	}
	if held || !m.mayHaveLostLease(row) {
		m.readAt[id].Store(row.ReadAt)
	}
	return answered
}

// mayHaveLostLease reports whether a row's load can have been under way when Redis failed. Redis then never checked the
// row's version, so a cache has to keep the row only if it replaces one that the cache already held.
func (m *member) mayHaveLostLease(row Row) bool {
	return time.Duration(row.ReadAt-m.faultAt.Load()).Abs() < time.Second+time.Duration(m.db.latency.Load())
}

func (m *member) readAbsent(ctx context.Context, id int64) verdict {
	switch _, err := m.Get(ctx, id); {
	case errors.Is(err, tiered.ErrNotFound):
		return answered
	case err == nil:
		return wrong
	}
	return failed
}

// countOutdated counts the rows that are not answered as the database now has them.
func (m *member) countOutdated(ctx context.Context, ids []int64) (outdated int) {
	for _, id := range ids {
		if row, err := m.Get(ctx, id); err != nil || row.Version != m.db.versions[id].Load() {
			outdated++
		}
	}
	return outdated
}

func (m *member) warm(ctx context.Context, ids []int64) error {
	if m.GetMany != nil {
		return m.warmInBatch(ctx, ids)
	}
	for _, id := range ids {
		row, err := m.Get(ctx, id)
		if err != nil {
			return err
		}
		m.readAt[id].Store(row.ReadAt)
	}
	return nil
}

// warmInBatch repeats GetMany until a pass loads no row anew. On a busy machine Redis may time out, and a cache with
// versions then returns a row without keeping it. The drill expects every row to be cached afterwards, so a cache that
// never keeps one still fails.
func (m *member) warmInBatch(ctx context.Context, ids []int64) error {
	for range mostWarmPasses {
		rows, err := m.GetMany(ctx, ids)
		settled := true
		for id, row := range rows {
			if m.readAt[id].Swap(row.ReadAt) != row.ReadAt {
				settled = false
			}
		}
		if settled || err != nil {
			return err
		}
	}
	return nil
}

// write must not overlap another write.
func (m *member) write(ctx context.Context, id int64) {
	if row, committed := m.db.update(id); committed && m.Write(ctx, row) == nil {
		m.written[id].Store(row.Version)
	}
}
