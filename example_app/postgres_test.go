package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
)

func TestCatalogueOnPostgres(t *testing.T) {
	t.Parallel()
	db := pgtest.Start(t, "wal_level=replica", "max_slot_wal_keep_size=-1").NewDatabase(t)
	testCatalogue(t, options{dsn: db.URL, redisURL: redistest.Start(t).URL()})

	_, err := startService(t.Context(), options{dsn: db.URL, feed: true, adminToken: testToken}, quiet)
	for _, advice := range []string{"SET wal_level = logical", "SET max_slot_wal_keep_size = "} {
		if !errors.Is(err, pgfeed.ErrSetup) || !strings.Contains(err.Error(), advice) {
			t.Errorf("with -feed, got error %v, want %q", err, advice)
		}
	}
}

func TestPlainSQLReachesEveryInstance(t *testing.T) {
	t.Parallel()
	db := pgtest.Start(t).NewDatabase(t)
	opts := options{dsn: db.URL, redisURL: redistest.Start(t).URL(), feed: true}
	first := startShop(t, opts)
	eventually(t, "the feed", func() bool {
		return strings.Contains(first.get("/metrics").body, `feed_active{group="catalog",slot="catalog"} 1`)
	})
	fleet := []shop{first, startShop(t, opts)}

	for _, step := range []struct {
		sql  string
		want map[string]string
	}{
		{`UPDATE catalog_products SET name = 'Rug', price_cents = 90000 WHERE id = 1`,
			map[string]string{"/products/1": "Rug", "/bands/900": "Rug"}},
		{`INSERT INTO catalog_products VALUES (20001, 'Lamp', 90001)`,
			map[string]string{"/products/20001": "Lamp", "/bands/900": "Lamp"}},
		{`UPDATE catalog_products SET price_cents = 80000 WHERE id = 1`,
			map[string]string{"/bands/800": "Rug", "/bands/900": `[{"id":20001,`, "/products/1/recommendations": "[20001]"}},
		{`TRUNCATE catalog_products`,
			map[string]string{"/products/1": "no such product", "/bands/900": "[]"}},
	} {
		for _, s := range fleet {
			for path := range step.want {
				eventually(t, path+" in L1", func() bool { return s.get(path).header.Get("X-Cache") == "l1" })
			}
		}
		db.Exec(step.sql)
		// Waiting for the answers alone would let the TTL pass for the feed.
		var position string
		db.Scan(`SELECT pg_current_wal_flush_lsn()::text`, &position)
		eventually(t, "the slot", func() (past bool) {
			db.Scan(`SELECT confirmed_flush_lsn >= '`+position+`' FROM pg_replication_slots`, &past)
			return past
		})
		for _, s := range fleet {
			for _, writer := range fleet {
				must(t, s.catalog.group.WaitFor(t.Context(), writer.catalog.group.Token()))
			}
			for path, part := range step.want {
				if r := s.get(path); !strings.Contains(r.body, part) {
					t.Fatalf("after %s, %s gave %d %.300q, want %q", step.sql, path, r.status, r.body, part)
				}
			}
		}
	}
}

func TestTheFeedsSetUpKeepsTheTableWritable(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	for _, change := range []string{
		`CREATE PUBLICATION analytics FOR TABLE catalog_products (id, name)`,
		`CREATE TABLE discontinued () INHERITS (catalog_products); INSERT INTO discontinued VALUES (20001, 'Lamp', 1)`,
		`ALTER TABLE catalog_products ADD price BIGINT GENERATED ALWAYS AS (price_cents / 100) STORED`,
	} {
		db := postgres.NewDatabase(t)
		db.Exec(strings.Join(schema, ";") + ";" + change)
		s, err := startService(t.Context(), options{dsn: db.URL, feed: true, adminToken: testToken}, quiet)
		if err == nil {
			s.close()
		}
		if !errors.Is(err, pgfeed.ErrSetup) {
			t.Errorf("after %s, got error %v", change, err)
		}
		db.Exec(`UPDATE catalog_products SET name = 'Rug' WHERE id IN (1, 20001)`)
	}
}
