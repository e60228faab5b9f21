package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

type Product struct {
	Name    string
	Version int64
}

// catalogue is the examples' database, with products 0 to 999, and whatever they have opened.
type catalogue struct {
	queries  atomic.Int64
	down     atomic.Bool
	cleanups []func()
}

func newShop() *catalogue { return new(catalogue) }

func (s *catalogue) Products(_ context.Context, ids []int) (map[int]Product, error) {
	s.queries.Add(1)
	if s.down.Load() {
		return nil, errors.New("connection refused")
	}
	rows := map[int]Product{}
	for _, id := range ids {
		if id < 1000 {
			rows[id] = Product{Name: fmt.Sprint("product ", id)}
		}
	}
	return rows, nil
}

func (s *catalogue) Product(ctx context.Context, id int) (Product, error) {
	rows, err := s.Products(ctx, []int{id})
	if len(rows) == 0 && err == nil {
		err = tiered.ErrNotFound
	}
	return rows[id], err
}

func (s *catalogue) ProductIDs(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for id := 0; id < 1000 && yield(id, nil); id++ {
		}
	}
}

func (s *catalogue) Save(context.Context, Product) error {
	s.queries.Add(1)
	return nil
}

func (s *catalogue) config() tiered.Config[int, Product] {
	return tiered.Config[int, Product]{Name: "products", Load: s.Product, TTL: time.Minute}
}

func (s *catalogue) startRedis() l2.Config {
	server, err := miniredis.Run()
	if err != nil {
		panic(err)
	}
	s.cleanups = append(s.cleanups, server.Close)
	return l2.Config{URL: "redis://" + server.Addr(), Prefix: "shop", Timeout: patient}
}

func (s *catalogue) open(groupCfg tiered.GroupConfig, cfg tiered.Config[int, Product]) *tiered.Cache[int, Product] {
	groupCfg.Logger = slog.New(slog.DiscardHandler)
	group, err := tiered.NewGroup(groupCfg)
	if err != nil {
		panic(err)
	}
	s.cleanups = append(s.cleanups, func() { _ = group.Close() })
	products, err := tiered.New(group, cfg)
	if err != nil {
		panic(err)
	}
	return products
}

func (s *catalogue) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// rush makes 1,000 reads at once, spread over the fleet.
func (s *catalogue) rush(fleet []*tiered.Cache[int, Product], idOf func(int) int) {
	var readers sync.WaitGroup
	errs := make([]error, 1000)
	for i := range errs {
		readers.Go(func() { _, errs[i] = fleet[i%len(fleet)].Get(context.Background(), idOf(i)) })
	}
	readers.Wait()
	s.report(errs)
}

// stroll makes 1,000 reads, one after another.
func (s *catalogue) stroll(products *tiered.Cache[int, Product], idOf func(int) int) {
	errs := make([]error, 1000)
	for i := range errs {
		_, errs[i] = products.Get(context.Background(), idOf(i))
	}
	s.report(errs)
}

func (s *catalogue) report(errs []error) {
	answered := 0
	for _, err := range errs {
		if err == nil || errors.Is(err, tiered.ErrNotFound) {
			answered++
		}
	}
	fmt.Println(answered, "of", len(errs), "answered,", s.queries.Load(), "queries")
}
