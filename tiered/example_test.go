package tiered_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func Example() {
	group, err := tiered.NewGroup(tiered.GroupConfig{
		Redis:   l2.Config{URL: "redis://127.0.0.1:6379", Prefix: "shop"}, // optional
		Degrade: degrade.Config{Rate: 500},                                // loads a second, whole fleet
	})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	names, err := tiered.New(group, tiered.Config[int64, string]{
		Name:     "names",
		Load:     func(_ context.Context, id int64) (string, error) { return fmt.Sprint("user ", id), nil },
		TTL:      time.Minute,
		StaleFor: time.Hour, // expired values are served while the database is down
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(names.Get(context.Background(), 42))

	ctx, commit := context.Background(), func(context.Context) error { return nil }
	err = group.Write(ctx, func(ctx context.Context) error {
		if err := names.Delete(ctx, 42); err != nil { // takes effect when this function ends
			return err
		}
		return commit(ctx) // your transaction, on any database
	})
	fmt.Println(err)
}

func ExampleCache_Lookup() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{}, shop.config())

	for range 2 {
		r, _ := products.Lookup(ctx, 1)
		fmt.Println(r.Value.Name, "from", r.Tier)
	}
	// Output:
	// product 1 from source
	// product 1 from l1
}

func ExampleCache_Delete() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{}, shop.config())

	// After the database has committed:
	if err := products.Delete(ctx, 1); err != nil && !errors.Is(err, tiered.ErrPending) {
		log.Print(err)
	}
	fmt.Println(products.Stats().Writes.Deletes)
	// Output: 1
}

func ExampleCache_Set() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	cfg := shop.config()
	cfg.Version = func(p Product) int64 { return p.Version }
	products := shop.open(tiered.GroupConfig{}, cfg)

	fmt.Println(products.Set(ctx, 1, Product{Name: "new", Version: 8}))
	fmt.Println(products.Set(ctx, 1, Product{Name: "old", Version: 7}))
	// Output:
	// <nil>
	// tiered: a newer version is already cached
}

func ExampleCache_Update() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{Redis: shop.startRedis()}, shop.config())

	p, err := products.Update(ctx, 1, func(ctx context.Context) (Product, error) {
		p, err := shop.Product(ctx, 1) // from the database, not the cache
		if err != nil {
			return p, err
		}
		p.Name += " (sale)"
		return p, shop.Save(ctx, p)
	})
	fmt.Println(p.Name, err)
	// Output: product 1 (sale) <nil>
}

func ExampleNewGroup_suppliedClient() {
	tlsConfig := &tls.Config{ServerName: "cache.internal"}
	client := redis.NewClient(&redis.Options{Addr: "cache.internal:6379", TLSConfig: tlsConfig})
	defer client.Close()
	group, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Client: client, Prefix: "shop"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer group.Close()
}
