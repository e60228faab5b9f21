package main

// This file is all of the service's use of the library, and the one to copy.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// catalog is the database behind its caches.
type catalog struct {
	db              *store
	group           *tiered.Group
	products        *tiered.Cache[int64, product]
	recommendations *tiered.Cache[int64, []int64]
	bands           *tiered.Cache[int64, []product]
	featured        *warmup.Runner
	admin           http.Handler
	metrics         []prometheus.Collector
}

// bestsellers are recommended when nothing better can be had.
var bestsellers = []int64{10, 20, 30}

// A cached list has a product tag for each product in it, so a change to the product invalidates the list. A price
// band's list also has a band tag, which is invalidated when a product moves into the band.
func productTag(id int64) string { return fmt.Sprint("product:", id) }
func bandTag(band int64) string  { return fmt.Sprint("band:", band) }

func recommendationTags(id int64, others []int64) []string {
	tags := []string{productTag(id)}
	for _, other := range others {
		tags = append(tags, productTag(other))
	}
	return tags
}

func bandTags(band int64, products []product) []string {
	tags := []string{bandTag(band)}
	for _, p := range products {
		tags = append(tags, productTag(p.ID))
	}
	return tags
}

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
		Tags:     recommendationTags,
		Optional: true,
		Fallback: func(context.Context, int64, error) ([]int64, error) { return bestsellers, nil },
	})
	if err != nil {
		return nil, err
	}
	c.bands, err = tiered.New(c.group, tiered.Config[int64, []product]{
		Name: "bands",
		Load: db.inBand,
		TTL:  time.Minute,
		Tags: bandTags,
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

	c.metrics = append(c.metrics, metrics.NewCollector(c.group))
	c.admin, err = admin.Handler(c.group, admin.Config{Token: adminToken, Warmups: []*warmup.Runner{c.featured, learned}})
	return c, err
}

// follow starts the change feed, so that writes from outside this service, such as plain SQL, invalidate the same keys
// and tags as the service's own.
func (c *catalog) follow(ctx context.Context, dsn string) (*pgfeed.Feed, error) {
	feed, err := pgfeed.Start(ctx, c.group, pgfeed.Config{
		URL: dsn, Slot: feedSlot,
		Tables: []pgfeed.Table{{
			Name: "catalog_products", Columns: []string{"id", "price_cents"},
			Rules: []pgfeed.Rule{
				pgfeed.Keys(c.products, func(r pgfeed.Row) []int64 { return []int64{r.Int64("id")} }),
				pgfeed.Tags(func(r pgfeed.Row) []string {
					return []string{productTag(r.Int64("id")), bandTag(bandOf(r.Int64("price_cents")))}
				}, c.recommendations.Handle(), c.bands.Handle()),
			},
		}},
	})
	if err == nil {
		c.metrics = append(c.metrics, metrics.NewFeedCollector(feed))
	}
	return feed, err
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

func (c *catalog) band(ctx context.Context, band int64) (tiered.Result[[]product], error) {
	return c.bands.Lookup(ctx, band)
}

func (c *catalog) save(ctx context.Context, p product) error {
	return c.written(ctx, p.ID, c.db.save(ctx, p), bandTag(bandOf(p.PriceCents)))
}

func (c *catalog) remove(ctx context.Context, id int64) error {
	return c.written(ctx, id, c.db.remove(ctx, id))
}

// written invalidates the caches after each write to the database, even a failed one, which may have committed all the
// same. It uses Delete because two writers can reach the cache in another order than they committed, and Set would then
// keep the older row. Delete also tells every instance's Bloom filter of a new product. The product's tag invalidates
// the lists that had it, and joined has the tags of the lists that it now belongs in.
func (c *catalog) written(ctx context.Context, id int64, dbErr error, joined ...string) error {
	return errors.Join(dbErr,
		unlessPending(c.products.Delete(ctx, id)),
		unlessPending(c.group.Invalidate(ctx, append(joined, productTag(id))...)))
}

// unlessPending treats ErrPending as a success: the write has taken effect on this instance, and the library sends it
// to Redis as soon as it can.
func unlessPending(err error) error {
	if errors.Is(err, tiered.ErrPending) {
		return nil
	}
	return err
}
