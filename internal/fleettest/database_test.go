package fleettest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// badKey's row can never be loaded.
const badKey = -1

var errInjected, errBadRow = errors.New("injected failure"), errors.New("bad row")

type row struct {
	Key     int
	Version int64
}

// database has a row for every key, at version 0 until it is written. A deletion is a version too.
type database struct {
	// afterRead, if set, runs between a load's read and its return.
	afterRead func() error
	// lag, if set, says how far behind the replica is that a load reads.
	lag func(context.Context) time.Duration

	mu        sync.Mutex // guards the rest
	versions  map[int]int64
	deleted   map[row]bool
	committed map[row]time.Time
}

func newDatabase() *database {
	return &database{versions: map[int]int64{}, deleted: map[row]bool{}, committed: map[row]time.Time{}}
}

func (db *database) commit(key int, exists bool) row {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.versions[key]++
	r := row{key, db.versions[key]}
	db.deleted[r], db.committed[r] = !exists, time.Now()
	return r
}

func (db *database) version(key int) int64 {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.versions[key]
}

// lastDeletion returns the newest version up to limit that is a deletion, or -1.
func (db *database) lastDeletion(key int, limit int64) int64 {
	db.mu.Lock()
	defer db.mu.Unlock()
	for limit >= 0 && !db.deleted[row{key, limit}] {
		limit--
	}
	return limit
}

func (db *database) current(key int) (row, error) { return db.behind(key, 0) }

// behind returns the row as it was some time ago.
func (db *database) behind(key int, lag time.Duration) (row, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	r := row{key, db.versions[key]}
	for r.Version > 0 && time.Since(db.committed[r]) < lag {
		r.Version--
	}
	if !db.deleted[r] {
		return r, nil
	}
	return row{}, tiered.ErrNotFound
}

func (db *database) load(ctx context.Context, key int) (row, error) {
	rows, err := db.loadMany(ctx, []int{key})
	r, found := rows[key]
	if err == nil && !found {
		err = tiered.ErrNotFound
	}
	return r, err
}

func (db *database) loadMany(ctx context.Context, keys []int) (map[int]row, error) {
	if slices.Contains(keys, badKey) {
		return nil, errBadRow
	}
	rows, lag := map[int]row{}, time.Duration(0)
	if db.lag != nil {
		lag = db.lag(ctx)
	}
	for _, key := range keys {
		if r, err := db.behind(key, lag); err == nil {
			rows[key] = r
		}
	}
	if db.afterRead != nil {
		if err := db.afterRead(); err != nil {
			return nil, err
		}
	}
	return rows, nil
}
