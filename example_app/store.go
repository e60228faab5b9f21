package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

type product struct {
	ID         int64  `json:"id"`
	Name       string `json:"name"`
	PriceCents int64  `json:"price_cents"`
}

// store is the catalogue's SQL, which suits both SQLite and PostgreSQL.
type store struct {
	db *sql.DB
	// The demo's faults.
	slow, broken atomic.Bool
}

const slowQuery = 600 * time.Millisecond

var errBroken = errors.New("the demo has broken the database")

func (s *store) fault(ctx context.Context) error {
	if s.broken.Load() {
		return errBroken
	}
	if s.slow.Load() {
		select {
		case <-time.After(slowQuery):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *store) product(ctx context.Context, id int64) (product, error) {
	found, err := s.products(ctx, []int64{id})
	if _, ok := found[id]; !ok && err == nil {
		err = tiered.ErrNotFound
	}
	return found[id], err
}

func (s *store) products(ctx context.Context, ids []int64) (map[int64]product, error) {
	marks, args := make([]string, len(ids)), make([]any, len(ids))
	for i, id := range ids {
		marks[i], args[i] = fmt.Sprintf("$%d", i+1), id
	}
	list, err := s.list(ctx, `WHERE id IN (`+strings.Join(marks, ",")+`)`, args...)
	found := make(map[int64]product, len(list))
	for _, p := range list {
		found[p.ID] = p
	}
	return found, err
}

// A price band is a whole amount: band 12 has the prices from 1,200 to 1,299 cents.
const (
	bandCents = 100
	maxBand   = math.MaxInt64/bandCents - 1
)

func bandOf(priceCents int64) int64 { return priceCents / bandCents }

// inBand returns the ids of a band's 100 cheapest products.
func (s *store) inBand(ctx context.Context, band int64) ([]int64, error) {
	return collect(s.ids(ctx, `SELECT id FROM catalog_products
		WHERE price_cents >= $1 AND price_cents < $2 ORDER BY price_cents, id LIMIT 100`, band*bandCents, (band+1)*bandCents))
}

func (s *store) list(ctx context.Context, clauses string, args ...any) ([]product, error) {
	rows, err := s.query(ctx, `SELECT id, name, price_cents FROM catalog_products `+clauses, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	list := []product{}
	for rows.Next() {
		var p product
		if err := rows.Scan(&p.ID, &p.Name, &p.PriceCents); err != nil {
			return nil, err
		}
		list = append(list, p)
	}
	return list, rows.Err()
}

// similar returns the products that come next in price.
func (s *store) similar(ctx context.Context, id int64) ([]int64, error) {
	return collect(s.ids(ctx, `SELECT id FROM catalog_products
		WHERE price_cents >= (SELECT price_cents FROM catalog_products WHERE id = $1) AND id <> $1
		ORDER BY price_cents, id LIMIT 3`, id))
}

func collect(rows iter.Seq2[int64, error]) ([]int64, error) {
	ids := []int64{}
	for id, err := range rows {
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func (s *store) allIDs(ctx context.Context) iter.Seq2[int64, error] {
	return s.ids(ctx, `SELECT id FROM catalog_products`)
}

func (s *store) featuredIDs(ctx context.Context) iter.Seq2[int64, error] {
	return s.ids(ctx, `SELECT id FROM catalog_products WHERE featured ORDER BY id`)
}

func (s *store) ids(ctx context.Context, query string, args ...any) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, err := s.query(ctx, query, args...)
		if err != nil {
			yield(0, err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var id int64
			if err := rows.Scan(&id); !yield(id, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(0, err)
		}
	}
}

func (s *store) query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := s.fault(ctx); err != nil {
		return nil, err
	}
	return s.db.QueryContext(ctx, query, args...)
}

func (s *store) save(ctx context.Context, p product) error {
	return s.change(ctx, `INSERT INTO catalog_products (id, name, price_cents) VALUES ($1, $2, $3)
		ON CONFLICT (id) DO UPDATE SET name = excluded.name, price_cents = excluded.price_cents`, p.ID, p.Name, p.PriceCents)
}

func (s *store) remove(ctx context.Context, id int64) error {
	return s.change(ctx, `DELETE FROM catalog_products WHERE id = $1`, id)
}

const writeTimeout = 5 * time.Second

// change runs a statement to its end even if the client hangs up. An abandoned statement could commit after the cache
// was invalidated, and leave the old row cached.
func (s *store) change(ctx context.Context, statement string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	if err := s.fault(ctx); err != nil {
		return err
	}
	result, err := s.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if n == 0 && err == nil {
		return tiered.ErrNotFound
	}
	return err
}
