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

// Recommendations are ids that come straight from the database, so tags say which products they depend on.
func productTag(id int64) string { return fmt.Sprint("product:", id) }

func recommendationTags(id int64, others []int64) []string {
	tags := []string{productTag(id)}
	for _, other := range others {
		tags = append(tags, productTag(other))
	}
	return tags
}

func openCatalog(db *store, redis l2.Config, opts options, logger *slog.Logger) (_ *catalog, err error) {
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
		Audit:       opts.audit, // the share of hits to compare with the database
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
		Load: c.listBand,
		TTL:  time.Minute,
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
	c.admin, err = admin.Handler(c.group, admin.Config{Token: opts.adminToken, Warmups: []*warmup.Runner{c.featured, learned}})
	return c, err
}

// listBand builds a price band's listing from cached products. It reads them with its
// context, and that is all it takes for a write of any of them to invalidate the listing.
func (c *catalog) listBand(ctx context.Context, band int64) ([]product, error) {
	ids, err := c.db.inBand(ctx, band)
	if err != nil {
		return nil, err
	}
	found, err := c.products.GetMany(ctx, ids)
	listing := []product{}
	for _, id := range ids {
		if p, ok := found[id]; ok {
			listing = append(listing, p)
		}
	}
	return listing, err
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
				pgfeed.Keys(c.bands, func(r pgfeed.Row) []int64 { return []int64{bandOf(r.Int64("price_cents"))} }),
				pgfeed.Tags(func(r pgfeed.Row) []string { return []string{productTag(r.Int64("id"))} }, c.recommendations.Handle()),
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

// save also names the band that the product may enter, since that listing has not read the product yet.
func (c *catalog) save(ctx context.Context, p product) error {
	return c.group.Write(ctx, func(ctx context.Context) error {
		if err := errors.Join(c.announce(ctx, p.ID), c.bands.Delete(ctx, bandOf(p.PriceCents))); err != nil {
			return err
		}
		return c.db.save(ctx, p)
	})
}

func (c *catalog) remove(ctx context.Context, id int64) error {
	return c.group.Write(ctx, func(ctx context.Context) error {
		if err := c.announce(ctx, id); err != nil {
			return err
		}
		return c.db.remove(ctx, id)
	})
}

// announce names what a change of a product invalidates. Inside Write it comes before the commit, so that it is carried out
// afterwards even if this process dies in between. Delete also tells every instance's Bloom filter of a new product.
func (c *catalog) announce(ctx context.Context, id int64) error {
	return errors.Join(c.products.Delete(ctx, id), c.group.Invalidate(ctx, productTag(id)))
}
