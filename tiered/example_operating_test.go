package tiered_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// openProducts returns a cache of one row, which has "lamp" cached.
func openProducts(row *Product) *tiered.Cache[int, Product] {
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	products, err := tiered.New(group, tiered.Config[int, Product]{
		Name: "products", TTL: time.Hour, Load: func(context.Context, int) (Product, error) { return *row, nil },
	})
	if err == nil {
		err = products.Set(context.Background(), 42, Product{Name: "lamp"})
	}
	if err != nil {
		log.Fatal(err)
	}
	return products
}

func ExampleGroup_SetPassThrough() {
	products, ctx := openProducts(&Product{Name: "desk lamp"}), context.Background()
	group := products.Group()
	defer group.Close()

	err := group.SetPassThrough(ctx, "", tiered.Switch{Reason: "not every writer invalidates yet"})
	r, _ := products.Lookup(ctx, 42)
	fmt.Println(r.Value.Name, r.Tier, err)
	// Output: desk lamp source <nil>
}

func ExampleHandle_Verify() {
	products, ctx := openProducts(&Product{Name: "desk lamp"}), context.Background()
	defer products.Group().Close()

	verdict, err := products.Handle().Verify(ctx, "42")
	fmt.Println(verdict.Finding, verdict.L1.Difference, err)
	// Output: different Product.Name <nil>
}

func ExampleGroup_Journal() {
	products, ctx := openProducts(new(Product)), context.Background()
	defer products.Group().Close()

	err := products.Clear(tiered.WithReason(ctx, "prices were imported"))
	entries, _ := products.Group().Journal(ctx)
	fmt.Println(entries[0].Message+":", entries[0].Reason, err)
	// Output: Cache products is cleared: prices were imported <nil>
}
