package tiered_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// Every instance misses the same shed keys, but only one would load each.
func TestFleetCountsAShedKeyAsDemandOnce(t *testing.T) {
	const instances, keys = 4, 30 // with the TTL, 30 loads a second, and 20 for each instance to spend
	server := redistest.Start(t)
	guard := degrade.Config{Rate: 80, MaxWait: -1, Window: 2 * time.Second, Calm: time.Second}
	fleet := make([]*cache, instances)
	for i := range fleet {
		redis := l2.Config{Prefix: "tiercache", URL: "redis://" + server.Addr(), Timeout: patient}
		fleet[i] = newCache(t, newGroup(t, tiered.GroupConfig{Redis: redis, Degrade: guard}), config{
			Name: "extras", TTL: time.Second, MaxBytes: 1 << 20, Optional: true,
			Load: func(_ context.Context, key string) (string, error) { return key, nil },
		})
	}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for i, c := range fleet {
		eventually(t, "a fleet of four", func() bool { return c.Group().Stats().Guard.Instances == instances })
		readers.Go(func() {
			for n := 7 * i; t.Context().Err() == nil; n++ {
				_, _ = c.Get(t.Context(), strconv.Itoa(n%keys))
				time.Sleep(5 * time.Millisecond)
			}
		})
	}

	shedding := func() (n int) {
		for _, c := range fleet {
			if c.Group().Level() == degrade.Error {
				n++
			}
		}
		return n
	}
	flood := 0
	eventually(t, "a flood of new keys to overload the fleet", func() bool {
		for _, c := range fleet {
			flood++
			_, _ = c.Get(t.Context(), "new"+strconv.Itoa(flood))
		}
		return shedding() == instances
	})
	eventually(t, "the level to fall after the flood", func() bool { return shedding() == 0 })
}
