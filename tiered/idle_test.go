package tiered_test

import (
	"context"
	"runtime/metrics"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// schedulings counts about one in eight of the times that a goroutine has been given a processor.
func schedulings() (total uint64) {
	sample := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	metrics.Read(sample)
	for _, count := range sample[0].Value.Float64Histogram().Counts {
		total += count
	}
	return total
}

func TestAnIdleGroupWithoutRedisSleepsThroughAWeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const week = 7 * 24 * time.Hour
		c := alone(t, config{
			Name: "c", TTL: time.Hour, StaleFor: 2 * week, MaxEntries: 100,
			Load: func(_ context.Context, key string) (string, error) { return key, nil },
		})
		for i := range 3000 {
			key := strconv.Itoa(i / 10)
			equal(t, "value", lookup(t, c, key).Value, key)
		}
		time.Sleep(10 * time.Minute)
		before := schedulings()
		time.Sleep(week)
		// One timer that ticked every half minute would give 2,500.
		if woken := schedulings() - before; woken > 500 {
			t.Errorf("goroutines were woken about %d times", 8*woken)
		}
		expect(t, c, "new", "new", tiered.TierSource)
	})
}

func TestTheRateOfReadsWithoutRedisCoversTheLastTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, config{Name: "c", TTL: 100 * time.Hour, Load: func(_ context.Context, key string) (string, error) { return key, nil }})
		rate := func() float64 {
			fleet, err := c.Group().Fleet(t.Context())
			must(t, err)
			return fleet.Instances[0].Report.Reads
		}
		for _, keyOf := range []func(int) string{strconv.Itoa, func(int) string { return "0" }} { // misses, and then hits
			time.Sleep(time.Hour)
			for i := range 300 {
				lookup(t, c, keyOf(i))
			}
			if time.Sleep(5 * time.Second); rate() < 30 || rate() > 38 {
				t.Errorf("300 reads after a pause give %v a second", rate())
			}
			time.Sleep(10 * time.Second)
			equal(t, "reads a second, ten seconds later", rate(), 0)
		}
	})
}
