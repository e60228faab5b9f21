package tiered_test

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/tiered"
)

// Name the keys before the commit. They are invalidated when the function ends, also if the process dies.
func ExampleGroup_Write() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{Redis: shop.startRedis()}, shop.config())
	_, _ = products.Get(ctx, 1)

	err := products.Group().Write(ctx, func(ctx context.Context) error {
		if err := products.Delete(ctx, 1); err != nil {
			return err
		}
		return shop.Save(ctx, Product{Name: "lamp"})
	})
	_, cached, _ := products.GetIfPresent(ctx, 1)
	fmt.Println(err, "cached:", cached)
	// Output: <nil> cached: false
}
