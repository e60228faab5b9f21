package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

type listNode struct {
	ID   int
	Next *listNode
}

// BenchmarkHeapAgainstBudget overfills a cache that has no Cost, with values of mixed sizes.
func BenchmarkHeapAgainstBudget(b *testing.B) {
	for _, largest := range []int{128, 4096, 128 << 10} {
		overfill(b, fmt.Sprint("string-", largest), largest, func(n int) string { return strings.Repeat("x", n) })
	}
	overfill(b, "slice", 200, func(n int) []int64 { return make([]int64, n) })
	overfill(b, "map", 50, func(n int) map[string]int {
		m := map[string]int{}
		for i := range n {
			m["k"+strconv.Itoa(i)] = i
		}
		return m
	})
	overfill(b, "pointers", 50, func(n int) (head *listNode) {
		for i := range n {
			head = &listNode{i, head}
		}
		return head
	})
}

// overfill writes until twice as many entries have been evicted as the cache holds.
func overfill[V any](b *testing.B, name string, largest int, valueOf func(size int) V) {
	for _, budget := range []int64{4 << 20, 64 << 20} {
		b.Run(fmt.Sprintf("value=%s/budget=%dMiB", name, budget>>20), func(b *testing.B) {
			random, worst := rand.New(rand.NewPCG(3, 4)), 0.0
			for b.Loop() {
				before := liveHeap()
				c := open(b, "", tiered.Config[int, V]{Name: "rows", TTL: time.Hour, MaxBytes: budget})
				for key := 0; key%100 != 0 || int64(key) <= 3*c.Stats().L1.Entries; key++ {
					check(b, c.Set(context.Background(), key, valueOf(1+random.IntN(largest>>random.IntN(3)))))
				}
				worst = max(worst, (liveHeap()-before)/float64(budget))
				check(b, c.Group().Close())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(worst, "heap/budget")
		})
	}
}
