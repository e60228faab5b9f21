package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

var (
	errDatabaseDown = errors.New("the database refuses connections")
	errBadRow       = errors.New("a row cannot be read")
)

// Row is what the database holds and the caches answer with.
type Row struct {
	ID      int64
	Version int64
	Text    string
	// ReadAt is when the row left the database, in Unix nanoseconds.
	ReadAt int64
}

func rowOf(id, version int64) Row {
	return Row{ID: id, Version: version, Text: fmt.Sprintf("row %d as of version %d", id, version), ReadAt: time.Now().UnixNano()}
}

// database has rows 0 to Keys-1, and runs a limited number of queries at once.
type database struct {
	// limited, if set, answers the queries.
	limited *limitedDatabase

	versions  []atomic.Int64
	conns     chan struct{}
	latency   atomic.Int64
	down      atomic.Bool
	hasBadRow atomic.Bool
	badCalls  atomic.Int64
	queries   atomic.Int64
	repliedAt atomic.Pointer[time.Time]
}

func newDatabase(s Settings) *database {
	return &database{versions: make([]atomic.Int64, s.Keys), conns: make(chan struct{}, s.DBConns)}
}

func (d *database) has(id int64) bool { return id < int64(len(d.versions)) }

// isBad reports whether a row cannot be read just now.
func (d *database) isBad(id int64) bool { return id == badRow && d.hasBadRow.Load() }

func (d *database) setLatency(latency time.Duration) { d.latency.Store(int64(latency)) }

// query reads the rows before it waits out the latency, so that a write can commit while an older row is on its way to
// the cache, as with a real database.
func (d *database) query(ctx context.Context, ids []int64) (map[int64]Row, error) {
	d.queries.Add(1)
	if d.limited != nil {
		return d.limited.query(ctx, ids)
	}
	if d.down.Load() {
		return nil, errDatabaseDown
	}
	if slices.ContainsFunc(ids, d.isBad) {
		d.badCalls.Add(1)
		return nil, errBadRow
	}
	select {
	case d.conns <- struct{}{}:
		defer func() { <-d.conns }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	rows := make(map[int64]Row, len(ids))
	for _, id := range ids {
		if d.has(id) {
			rows[id] = rowOf(id, d.versions[id].Load())
		}
	}
	if !sleep(ctx, time.Duration(d.latency.Load())) {
		return nil, ctx.Err()
	}
	d.repliedAt.Store(new(time.Now()))
	return rows, nil
}

func (d *database) update(id int64) (row Row, committed bool) {
	if d.down.Load() {
		return Row{}, false
	}
	return rowOf(id, d.versions[id].Add(1)), true
}

// sleep reports false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
