package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	shopperEvery = 5 * time.Millisecond
	maxShoppers  = 256
)

// startTraffic has 200 shoppers a second read the catalogue, mostly its popular
// products. It leaves product 1 to the person who tries the example.
func startTraffic(c *catalog) (stop func()) {
	popular := rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1.2, 1, 9998)
	present := make(chan struct{}, maxShoppers)
	var shoppers sync.WaitGroup
	stopArrivals := repeat(shopperEvery, func(ctx context.Context) {
		id := 2 + int64(popular.Uint64())
		if rand.N(4) == 0 {
			id = 2 + rand.Int64N(11_000) // browsing, now and then past the last product
		}
		select {
		case present <- struct{}{}:
		default:
			return
		}
		shoppers.Go(func() {
			defer func() { <-present }()
			// The outcomes show in the statistics.
			if _, err := c.product(ctx, id); err == nil && rand.N(4) == 0 {
				_, _ = c.recommend(ctx, id)
			}
		})
	})
	return func() {
		stopArrivals()
		shoppers.Wait()
	}
}
