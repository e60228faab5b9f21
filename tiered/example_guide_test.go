package tiered_test

import (
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// These are the steps of docs/guide.md.

func Example_sharedLoads() {
	shop := newShop()
	defer shop.close()
	cfg := tiered.Config[int, Product]{Name: "products", Load: shop.Product, TTL: time.Minute}
	var fleet []*tiered.Cache[int, Product]
	for range 4 {
		fleet = append(fleet, shop.open(tiered.GroupConfig{}, cfg))
	}
	shop.rush(fleet, func(i int) int { return i / 100 })
	// Output: 1000 of 1000 answered, 40 queries
}

func Example_redis() {
	shop := newShop()
	defer shop.close()
	redis := shop.startRedis()
	groupCfg := tiered.GroupConfig{Redis: redis}
	var fleet []*tiered.Cache[int, Product]
	for range 4 {
		fleet = append(fleet, shop.open(groupCfg, shop.config()))
	}
	shop.rush(fleet, func(i int) int { return i / 100 })
	// Output: 1000 of 1000 answered, 10 queries
}

func Example_absentKeys() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.ValidKey = func(id int) bool { return id >= 0 }
	cfg.Filter = &tiered.Filter[int]{Keys: shop.ProductIDs, Capacity: 1000}
	products := shop.open(tiered.GroupConfig{}, cfg)
	_ = products.RebuildFilter(ctx) // waits for it; a service need not

	shop.stroll(products, func(i int) int { return 5000 + i })
	// Output: 1000 of 1000 answered, 10 queries
}

func Example_databaseDown() {
	shop := newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.TTL = time.Nanosecond // so that everything has expired
	cfg.StaleFor = time.Hour
	products := shop.open(tiered.GroupConfig{Degrade: degrade.Config{BreakerDelay: time.Minute}}, cfg)
	_ = products.Set(context.Background(), 1, Product{})

	shop.down.Store(true)
	shop.stroll(products, func(int) int { return 1 })
	// Output: 1000 of 1000 answered, 10 queries
}

func Example_budget() {
	shop := newShop()
	defer shop.close()
	cfg := shop.config()
	groupCfg := tiered.GroupConfig{Degrade: degrade.Config{Rate: 0.01, Burst: 100}}
	cfg.Fallback = func(context.Context, int, error) (Product, error) { return Product{Name: "ask us"}, nil }

	shop.stroll(shop.open(groupCfg, cfg), func(i int) int { return i })
	// Output: 1000 of 1000 answered, 100 queries
}

func Example_batches() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.LoadMany = shop.Products
	products := shop.open(tiered.GroupConfig{}, cfg)
	ids := make([]int, 1000)
	for i := range ids {
		ids[i] = i
	}

	found, err := products.GetMany(ctx, ids)
	fmt.Println(len(found), "found,", shop.queries.Load(), "queries,", err)
	// Output: 1000 found, 10 queries, <nil>
}
