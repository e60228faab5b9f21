package tiered_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func sizedConfig(maxBytes, maxEntries int64) config {
	return config{
		Name: "c", TTL: time.Hour, MaxBytes: maxBytes, MaxEntries: maxEntries,
		Load: func(_ context.Context, key string) (string, error) { return key, nil },
	}
}

func readInTurn(t *testing.T, c *cache, keys, passes int) {
	t.Helper()
	for read := range keys * passes {
		lookup(t, c, strconv.Itoa(read%keys))
		time.Sleep(time.Millisecond)
	}
}

func TestResizeCuresAnL1ThatIsTooSmall(t *testing.T) {
	for unit, cfg := range map[string]config{"bytes": sizedConfig(32<<10, 0), "entries": sizedConfig(0, 100)} {
		synctest.Test(t, func(t *testing.T) {
			const keys = 400
			c, size := alone(t, cfg), cfg.MaxBytes+cfg.MaxEntries
			readInTurn(t, c, keys, 5)
			if l1 := c.Stats().L1; !l1.TooSmall || l1.EvictedAge < time.Millisecond || l1.EvictedAge > time.Second || l1.Capacity != size || l1.Unit != unit {
				t.Errorf("too small: %+v", l1)
			}
			must(t, c.Resize(100*size))
			readInTurn(t, c, keys, 5)
			if l1 := c.Stats().L1; l1.TooSmall || l1.EvictedAge != 0 || l1.Entries != keys || l1.Capacity != 100*size || l1.Unit != unit {
				t.Errorf("grown: %+v", l1)
			}
			must(t, c.Resize(size))
			if l1 := c.Stats().L1; l1.TooSmall || l1.EvictedAge != 0 || l1.Fill > 1 || l1.Fill < 0.9 || l1.Capacity != size {
				t.Errorf("shrunk: %+v", l1)
			}
		})
	}
}

func TestResizeRefusesBadSizesAndAClosedGroup(t *testing.T) {
	byBytes, byEntries := alone(t, sizedConfig(0, 0)), alone(t, sizedConfig(0, 10))
	wantMention(t, byBytes.Resize(4095), "MaxBytes is 4095; it must be at least 4096")
	wantMention(t, byBytes.Resize(0), "MaxBytes is 0; it must be at least 4096")
	wantMention(t, byEntries.Resize(0), "MaxEntries is 0; it must be positive")
	wantMention(t, byEntries.Resize(-1), "MaxEntries is -1; it must be positive")
	equal(t, "bytes", byBytes.Stats().L1.Capacity, 64<<20)
	equal(t, "entries", byEntries.Stats().L1.Capacity, 10)
	must(t, byBytes.Resize(4096))
	must(t, byEntries.Resize(1))
	byBytes.Group().Close()
	wantErr(t, byBytes.Resize(1<<20), tiered.ErrClosed)
}

func TestTheWarningOfTooLargeAValueFollowsResize(t *testing.T) {
	cfg := sizedConfig(16<<10, 0)
	cfg.Load = func(context.Context, string) (string, error) { return strings.Repeat("x", 32<<10), nil }
	c := alone(t, cfg)
	must(t, c.Resize(1<<20))
	lookup(t, c, "fits")
	equal(t, "warnings after growing", len(c.Stats().Warnings), 0)
	must(t, c.Resize(16<<10))
	lookup(t, c, "does not")
	if warnings := c.Stats().Warnings; len(warnings) != 1 || warnings[0].Kind != "too-large" {
		t.Errorf("after shrinking, the warnings are %+v", warnings)
	}
}

func TestAnEvictedEntrysAgeCountsFromWhenItCameFromRedis(t *testing.T) {
	const keys = 20
	addr := redistest.Start(t).Addr()
	readInTurn(t, instance(t, addr, sizedConfig(0, keys)), keys, 1)
	time.Sleep(300 * time.Millisecond)
	c := instance(t, addr, sizedConfig(0, 2))
	began := time.Now()
	readInTurn(t, c, keys, 1)
	if age := c.Stats().L1.EvictedAge; age <= 0 || age > time.Since(began)+time.Millisecond {
		t.Errorf("entries that came within %v were evicted at %v", time.Since(began), age)
	}
}
