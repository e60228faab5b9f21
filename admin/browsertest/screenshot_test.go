package admin_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

var screenshots = flag.String("screenshots", "", "the directory for admin.png and admin-phone.png")

const skus = 2000

func skuOf(n uint64) string { return fmt.Sprintf("sku-%d", 1000+n) }

// newShop starts an instance, and returns its three caches.
func newShop(t *testing.T, redisURL string, failingPercent *atomic.Int64) (caches []*tiered.Cache[string, string]) {
	group, err := tiered.NewGroup(tiered.GroupConfig{
		Name: "shop", Logger: slog.New(slog.DiscardHandler), Degrade: degrade.Config{Rate: 300, MaxConcurrent: 32},
		Redis: l2.Config{Prefix: "tiercache", URL: redisURL, Timeout: 3 * time.Second},
	})
	must(t, err)
	t.Cleanup(func() { _ = group.Close() })
	load := func(_ context.Context, key string) (string, error) {
		time.Sleep(15 * time.Millisecond)
		if rand.Int64N(100) < failingPercent.Load() {
			return "", errors.New("too many connections")
		}
		return key, nil
	}
	allKeys := func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for n := uint64(0); n < skus && yield(skuOf(n), nil); n++ {
			}
		}
	}
	for _, cfg := range []tiered.Config[string, string]{
		{
			Name: "products", TTL: time.Minute, StaleFor: time.Hour, MaxEntries: 300, Audit: 0.01,
			Filter: &tiered.Filter[string]{Keys: allKeys, Capacity: 2 * skus},
		},
		{Name: "stock", TTL: 5 * time.Second, StaleFor: time.Hour, MaxEntries: 1000},
		{
			Name: "recommendations", TTL: 8 * time.Second, MaxEntries: 1000, Optional: true,
			Fallback: func(context.Context, string, error) (string, error) { return "best sellers", nil },
		},
	} {
		cfg.Load = load
		cache, err := tiered.New(group, cfg)
		must(t, err)
		caches = append(caches, cache)
	}
	return caches
}

// TestScreenshots draws the manual's picture: a minute of traffic on three instances, in which the database starts to fail.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("runs with -screenshots DIR")
	}
	var failingPercent atomic.Int64
	redis := redistest.Start(t)
	var caches []*tiered.Cache[string, string]
	for range 3 {
		caches = append(caches, newShop(t, redis.URL(), &failingPercent)...)
	}
	handler, err := admin.Handler(caches[0].Group(), admin.Config{Token: token})
	must(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()

	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	for seed := range uint64(18) {
		readers.Go(func() {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(seed, 0)), 1.5, 3, skus-1)
			for tick := time.Tick(40 * time.Millisecond); ctx.Err() == nil; <-tick {
				_, _ = caches[seed%9].Get(ctx, skuOf(zipf.Uint64())) // the page counts the errors
			}
		})
	}

	b := openBrowser(t)
	time.Sleep(10 * time.Second)
	b.visit(server.URL + "/#token=" + token)
	failAt := func(percent int64, d time.Duration) {
		failingPercent.Store(percent)
		time.Sleep(d)
	}
	failAt(0, 25*time.Second)
	failAt(5, 14*time.Second)
	failAt(30, 17*time.Second)
	b.typeIn("#warm-keys", "sku-1000\nsku-1001")
	b.click("#warm")
	b.typeIn("#key", "sku-1001\n")
	b.click("#toast button")
	b.click("#refresh-hot")
	b.see("#warm-state", "in L1")
	save := func(name string, width int64, picture chromedp.Action[[]byte]) {
		run(b, chromedp.EmulateViewport(width, 1275))
		b.do("scrollTo(0, 0)")
		time.Sleep(1200 * time.Millisecond) // a poll redraws the charts
		must(t, os.WriteFile(filepath.Join(*screenshots, name), run(b, picture), 0o644))
	}
	save("admin.png", 1280, chromedp.CaptureScreenshot())
	save("admin-phone.png", 375, chromedp.FullScreenshot(100))
}
