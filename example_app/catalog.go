package main

// This file is all of the service's use of the library, and the one to copy.

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// catalog is the database behind its caches.
type catalog struct {
	db              *store
	group           *tiered.Group
	products        *tiered.Cache[int64, product]
	recommendations *tiered.Cache[int64, []int64]
	featured        *warmup.Runner
	admin           http.Handler
	metrics         prometheus.Collector
}

// bestsellers are recommended when nothing better can be had.
var bestsellers = []int64{10, 20, 30}

func openCatalog(db *store, redis l2.Config, adminToken string, logger *slog.Logger) (_ *catalog, err error) {
	c := &catalog{db: db}
	c.group, err = tiered.NewGroup(tiered.GroupConfig{
		Name:    "catalog",
		Redis:   redis,
		Degrade: degrade.Config{Rate: 500, MaxConcurrent: 16},
		Logger:  logger,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = c.group.Close()
		}
	}()

	c.products, err = tiered.New(c.group, tiered.Config[int64, product]{
		Name:        "products",
		Load:        db.product,
		LoadMany:    db.products,
		LoadTimeout: 2 * time.Second,
		TTL:         time.Minute,
		StaleFor:    time.Hour,
		ValidKey:    func(id int64) bool { return id > 0 },
		Filter:      &tiered.Filter[int64]{Keys: db.allIDs},
	})
	if err != nil {
		return nil, err
	}
	c.recommendations, err = tiered.New(c.group, tiered.Config[int64, []int64]{
		Name:     "recommendations",
		Load:     db.similar,
		TTL:      time.Minute,
		Optional: true,
		Fallback: func(context.Context, int64, error) ([]int64, error) { return bestsellers, nil },
	})
	if err != nil {
		return nil, err
	}

	// One cache starts with the keys of a query, the other with what the fleet is reading.
	c.featured, err = warmup.New(c.products.Handle(), warmup.Config{
		Source: warmup.Seq(c.products, db.featuredIDs), Every: 5 * time.Minute, ReadyAfter: 10 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	learned, err := warmup.New(c.recommendations.Handle(), warmup.Config{Source: warmup.Hot()})
	if err != nil {
		return nil, err
	}

	c.metrics = metrics.NewCollector(c.group)
	c.admin, err = admin.Handler(c.group, admin.Config{Token: adminToken, Warmups: []*warmup.Runner{c.featured, learned}})
	return c, err
}

// close ends the warm-ups too.
func (c *catalog) close() error { return c.group.Close() }

func (c *catalog) ready() bool { return c.featured.Ready() }

func (c *catalog) product(ctx context.Context, id int64) (tiered.Result[product], error) {
	return c.products.Lookup(ctx, id)
}

// several leaves out the products that do not exist.
func (c *catalog) several(ctx context.Context, ids []int64) (map[int64]product, error) {
	return c.products.GetMany(ctx, ids)
}

func (c *catalog) recommend(ctx context.Context, id int64) (tiered.Result[[]int64], error) {
	if r, err := c.products.Lookup(ctx, id); errors.Is(err, tiered.ErrNotFound) {
		return tiered.Result[[]int64]{Tier: r.Tier}, err
	}
	return c.recommendations.Lookup(ctx, id)
}

func (c *catalog) save(ctx context.Context, p product) error {
	return c.written(ctx, p.ID, c.db.save(ctx, p))
}

func (c *catalog) remove(ctx context.Context, id int64) error {
	return c.written(ctx, id, c.db.remove(ctx, id))
}

// written follows each write to the database, a failed one too, which may have
// committed all the same. It uses Delete because two writers can reach the cache
// in another order than they committed, and Set would then keep the older row.
// Delete also tells every instance's Bloom filter of a new product.
func (c *catalog) written(ctx context.Context, id int64, dbErr error) error {
	err := c.products.Delete(ctx, id)
	if errors.Is(err, tiered.ErrPending) {
		err = nil // done here, and Redis gets it when it can
	}
	return errors.Join(dbErr, err)
}
