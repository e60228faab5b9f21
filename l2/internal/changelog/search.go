package changelog

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A search reads up to maxSearched records, in pages that are short enough not to hold Redis up.
const searchPage, maxSearched = 1000, 100_000

// Search is [wire.Redis.SearchLog]. It reads the log in Redis, which may go back to before this instance started.
func (l *Log) Search(ctx context.Context, limit int, wanted func(wire.Logged) bool) (found []wire.Logged, since time.Time, err error) {
	if !l.Following() {
		return nil, since, transport.ErrDown
	}
	for from, read := "+", 0; read < maxSearched; read += searchPage {
		if err := ctx.Err(); err != nil {
			return found, since, err
		}
		page, err := l.Range("xrevrange", from, "-", searchPage)
		for _, r := range page {
			from, since = "("+r.ID.String(), time.UnixMilli(int64(r.ID.Millis))
			if logged, ok := r.logged(since); ok && wanted(logged) {
				if found = append(found, logged); len(found) == limit {
					return found, since, nil
				}
			}
		}
		if err != nil || len(page) < searchPage {
			return found, since, err
		}
	}
	return found, since, nil
}

// logged reports false for a record that invalidates nothing.
func (r Record) logged(at time.Time) (_ wire.Logged, ok bool) {
	switch r.Kind {
	case Write:
		return wire.Logged{At: at, Writer: r.Writer(), Cache: r.Cache(), Key: r.Key()}, true
	case Clear:
		return wire.Logged{At: at, Cache: r.Cache(), Cleared: true}, true
	default:
		return wire.Logged{At: at, Cleared: true}, r.Kind == NewEpoch
	}
}
