package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// crowd adds a cache whose database answers 100 queries a second, and reads new keys until stop is called: 250 a second
// for the tenant loud, 25 for the tenant "quiet", and 25 for the tenant "broken", whose loads fail.
func (s *service) crowd(t *testing.T, loud string) (stop func()) {
	t.Helper()
	conns := make(chan struct{}, 2)
	orders, err := tiered.New(s.group, tiered.Config[string, string]{
		Name: "orders", TTL: time.Hour, MaxEntries: 1000,
		Tenant: func(key string) string { return key[:strings.LastIndex(key, "/")] },
		Load: func(_ context.Context, key string) (string, error) {
			if strings.HasPrefix(key, "broken/") {
				return "", errors.New("no such schema")
			}
			conns <- struct{}{}
			defer func() { <-conns }()
			time.Sleep(20 * time.Millisecond)
			return key, nil
		},
	})
	must(t, err)
	var readers sync.WaitGroup
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	for tenant, every := range map[string]time.Duration{loud: 4 * time.Millisecond, "quiet": 40 * time.Millisecond, "broken": 40 * time.Millisecond} {
		readers.Go(func() {
			for n, tick := 0, time.Tick(every); ctx.Err() == nil; n++ {
				readers.Go(func() {
					ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
					defer cancel()
					_, _ = orders.Get(ctx, fmt.Sprint(tenant, "/", n)) // the statistics count the errors
				})
				<-tick
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
	}
}
