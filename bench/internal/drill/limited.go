package drill

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/testserver"
)

// lateWakeUp is how late a timer may be without costing the model any of its capacity.
const lateWakeUp = 5 * time.Millisecond

// limitedDatabase can answer only so many queries a second. A query that waits for a connection can be cancelled.
// One that has started runs to its end, even if its caller has left.
type limitedDatabase struct {
	// capacity is in queries a second.
	capacity float64
	conns    chan connection
	inside   atomic.Int64 // queries that run or wait
}

// connection runs one query at a time.
type connection func(ids []int64) (map[int64]Row, error)

func (d *limitedDatabase) query(ctx context.Context, ids []int64) (map[int64]Row, error) {
	var conn connection
	d.inside.Add(1)
	select {
	case conn = <-d.conns:
	case <-ctx.Done():
		d.inside.Add(-1)
		return nil, ctx.Err()
	}
	var rows map[int64]Row
	done := make(chan error, 1)
	go func() {
		var err error
		rows, err = conn(ids)
		d.inside.Add(-1)
		d.conns <- conn
		done <- err
	}()
	select {
	case err := <-done:
		return rows, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func queueingDatabase(_ testserver.TB, s Settings) *limitedDatabase { return newModel(s, 0) }

func contendedDatabase(_ testserver.TB, s Settings) *limitedDatabase {
	return newModel(s, s.Contention)
}

// newModel returns a database whose queries take DBLatency, and longer by the given percentage for each query that waits.
func newModel(s Settings, contention int) *limitedDatabase {
	d := &limitedDatabase{capacity: float64(s.DBConns) / s.DBLatency.Seconds(), conns: make(chan connection, s.DBConns)}
	for range s.DBConns {
		var freeAt time.Time
		d.conns <- func(ids []int64) (map[int64]Row, error) {
			if time.Since(freeAt) > lateWakeUp {
				freeAt = time.Now()
			}
			waiting := max(0, int(d.inside.Load())-s.DBConns)
			freeAt = freeAt.Add(s.DBLatency * time.Duration(100+contention*waiting) / 100)
			time.Sleep(time.Until(freeAt))
			rows := make(map[int64]Row, len(ids))
			for _, id := range ids {
				rows[id] = rowOf(id, 0)
			}
			return rows, nil
		}
	}
	return d
}
