package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func ExampleCache_GetOrLoad() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{}, tiered.Config[int, Product]{Name: "products", TTL: time.Minute})

	_, ok, _ := products.GetIfPresent(ctx, 1)
	p, err := products.GetOrLoad(ctx, 1, func(ctx context.Context) (Product, error) { return shop.Product(ctx, 1) })
	fmt.Println(ok, p.Name, err)
	// Output: false product 1 <nil>
}

func ExampleCache_GetIfPresent() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{}, shop.config())
	_, _ = products.Get(ctx, 1)

	for _, id := range []int{1, 2} {
		p, ok, err := products.GetIfPresent(ctx, id)
		fmt.Printf("%q %v %v\n", p.Name, ok, err)
	}
	// Output:
	// "product 1" true <nil>
	// "" false <nil>
}

func ExampleNoStore() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{}, shop.config())

	p, _ := products.Get(tiered.NoStore(ctx), 1)
	_, cached, _ := products.GetIfPresent(ctx, 1)
	fmt.Println(p.Name, "cached:", cached)
	// Output: product 1 cached: false
}

// Whatever a row depends on belongs in its key, such as the tenant.
func ExampleNew_structKeys() {
	type key struct {
		Tenant string
		ID     int
	}
	group, _ := tiered.NewGroup(tiered.GroupConfig{})
	defer group.Close()
	orders, _ := tiered.New(group, tiered.Config[key, string]{
		Name: "orders", TTL: time.Minute,
		Load: func(_ context.Context, k key) (string, error) {
			return fmt.Sprintf("order %d of %s", k.ID, k.Tenant), nil
		},
	})

	order, _ := orders.Get(context.Background(), key{"acme inc", 42})
	text, _ := orders.FormatKey(key{"acme inc", 42})
	fmt.Println(order, "is stored as", text)
	// Output: order 42 of acme inc is stored as ID=42,Tenant=acme~20inc
}

func ExampleResult_cause() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	errDown := errors.New("connection refused")
	cfg := shop.config()
	cfg.Load = func(context.Context, int) (Product, error) { return Product{}, errDown }
	cfg.Fallback = func(context.Context, int, error) (Product, error) { return Product{Name: "ask us"}, nil }
	products := shop.open(tiered.GroupConfig{}, cfg)

	r, err := products.Lookup(ctx, 1)
	fmt.Println(r.Value.Name, err, errors.Is(r.Cause, errDown))
	// Output: ask us <nil> true
}

func ExampleConfig_softTimeout() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.StaleFor = time.Hour
	cfg.SoftTimeout = 20 * time.Millisecond
	cfg.TTL = 10 * time.Millisecond
	cfg.Load = func(ctx context.Context, _ int) (Product, error) { <-ctx.Done(); return Product{}, ctx.Err() }
	products := shop.open(tiered.GroupConfig{}, cfg)
	_ = products.Set(ctx, 1, Product{Name: "tea"})
	time.Sleep(cfg.TTL)

	r, _ := products.Lookup(ctx, 1)
	fmt.Println(r.Value.Name, r.Stale, r.Cause)
	// Output: tea true no fresh value within SoftTimeout: context deadline exceeded
}

func ExampleConfig_ttlOf() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.TTL, cfg.Jitter = time.Hour, tiered.Off
	cfg.TTLOf = func(_ int, p Product) time.Duration {
		if strings.HasSuffix(p.Name, "(sale)") {
			return time.Minute
		}
		return 0 // TTL
	}
	products := shop.open(tiered.GroupConfig{}, cfg)

	_ = products.Set(ctx, 1, Product{Name: "tea (sale)"})
	status, _ := products.Handle().Inspect(ctx, "1")
	fmt.Println((status.L1.Age + status.L1.FreshFor).Round(time.Second))
	// Output: 1m0s
}

func ExampleConfig_audit() {
	shop := newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.Audit = 0.001
	products := shop.open(tiered.GroupConfig{}, cfg)

	audit := products.Stats().Audit
	fmt.Println(audit.Wrong, "of", audit.Right+audit.Wrong, "answers were wrong")
	// Output: 0 of 0 answers were wrong
}
