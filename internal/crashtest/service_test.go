package crashtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// The standby is paused for a third of settle at most. The rest is for a busy machine.
	settle, longestPause = 3 * time.Second, time.Second
	// The rows from -untouchedRows to -1 are read all the time and never written.
	untouchedRows = 20
)

var ctx = context.Background()

// addresses is where the servers are.
type addresses struct{ Redis, Primary, Standby string }

// service is one instance. Each of its caches gives the version of a row.
type service struct {
	group            *tiered.Group
	primary, standby *pgxpool.Pool
	// rows and tagged always read the standby, routed does unless the row was recently written, and pages reads rows.
	rows, tagged, routed, pages *tiered.Cache[int, int]
	untouchedLoads              atomic.Int64
}

func newService(at addresses) (s *service, err error) {
	s = new(service)
	if s.primary, err = pgxpool.New(ctx, at.Primary); err != nil {
		return nil, err
	}
	if s.standby, err = pgxpool.New(ctx, at.Standby); err != nil {
		return nil, err
	}
	s.group, err = tiered.NewGroup(tiered.GroupConfig{
		Redis: l2.Config{URL: at.Redis, Prefix: "shop", Timeout: 3 * time.Second}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	add := func(name string, tags func(int, int) []string, load func(context.Context, int) (int, error)) *tiered.Cache[int, int] {
		c, failed := tiered.New(s.group, tiered.Config[int, int]{
			Name: name, TTL: time.Hour, Settle: settle, MaxEntries: 100_000, Tags: tags,
			Load: func(ctx context.Context, id int) (int, error) {
				if id < 0 {
					s.untouchedLoads.Add(1)
				}
				return load(ctx, id)
			},
		})
		err = errors.Join(err, failed)
		return c
	}
	fromStandby := func(ctx context.Context, id int) (int, error) { return versionIn(ctx, s.standby, id) }
	s.rows = add("rows", nil, fromStandby)
	s.tagged = add("tagged", func(id, _ int) []string { return []string{tagOf(id)} }, fromStandby)
	s.routed = add("routed", nil, func(ctx context.Context, id int) (int, error) {
		if tiered.RecentlyWritten(ctx) {
			return versionIn(ctx, s.primary, id)
		}
		return fromStandby(ctx, id)
	})
	s.pages = add("pages", nil, func(ctx context.Context, id int) (int, error) { return s.rows.Get(ctx, id) })
	return s, err
}

func tagOf(id int) string { return fmt.Sprint("row ", id) }

func versionIn(ctx context.Context, pool *pgxpool.Pool, id int) (version int, err error) {
	return version, pool.QueryRow(ctx, "SELECT version FROM rows WHERE id = $1", id).Scan(&version)
}

func (s *service) close() {
	_ = s.group.Close()
	s.primary.Close()
	s.standby.Close()
}

// write takes a row from version 0 to 1, and calls committed before Write returns.
func (s *service) write(id int, committed func()) error {
	return s.group.Write(ctx, func(ctx context.Context) error {
		defer committed()
		return pgx.BeginFunc(ctx, s.primary, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "UPDATE rows SET version = 1 WHERE id = $1", id)
			return errors.Join(err, s.rows.Delete(ctx, id), s.routed.Set(ctx, id, 1), s.group.Invalidate(ctx, tagOf(id)))
		})
	})
}

// check reads a row from every cache, and says which of them does not give the version as fresh.
func (s *service) check(id, version int) (err error) {
	for _, c := range []*tiered.Cache[int, int]{s.rows, s.tagged, s.routed, s.pages} {
		if r, _ := c.Lookup(ctx, id); r.Err != nil || r.Stale || r.Value != version {
			err = errors.Join(err, fmt.Errorf("cache %s gives %+v for row %d, which has version %d", c.Name(), r, id, version))
		}
	}
	return err
}
