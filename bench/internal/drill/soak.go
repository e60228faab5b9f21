package drill

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

const (
	longestCycle = 20 * time.Second
	fewestCycles = 6
	// A soak fails if a figure grows by a tenth and by these amounts on top.
	heapLeeway      = 1 << 20
	goroutineLeeway = 10
	mebibyte        = 1 << 20
)

var soakFaults = []fault{redisFrozen, databaseDown, surge, redisKilled, databaseSlow, absentFlood, redisFlush, bothDown}

// sample is the process's heap and goroutines near the end of a cycle, when it has recovered from the fault.
type sample struct {
	at               time.Duration
	heap, goroutines int
}

// soakPlan has a fault in the first quarter of each cycle.
func soakPlan(s Settings) plan {
	p := plan{length: s.Soak}
	cycle := min(longestCycle, s.Soak/fewestCycles)
	for i := range int(s.Soak / cycle) {
		from := time.Duration(i) * cycle
		p.episodes = append(p.episodes, episode{soakFaults[i%len(soakFaults)], from, from + cycle/4})
	}
	return p
}

func (r *run) driveSoak(ctx context.Context) {
	r.underLoad(ctx, func() {
		for _, e := range r.plan.episodes {
			r.inflict(ctx, e)
			if !r.sleepUntil(ctx, e.to+(e.to-e.from)*5/2) {
				return
			}
			s := sample{at: r.now(), goroutines: restingGoroutines(ctx, (e.to-e.from)/4), heap: liveHeap() - r.size()}
			r.samples = append(r.samples, s)
			fmt.Fprintf(r.progress, "  %6v  heap %.1f MiB, %d goroutines\n", s.at.Round(time.Second), float64(s.heap)/mebibyte, s.goroutines)
		}
	})
}

// restingGoroutines is the least of many counts, which leaves out most reads in flight.
func restingGoroutines(ctx context.Context, over time.Duration) int {
	least := runtime.NumGoroutine()
	for end := time.Now().Add(over); time.Now().Before(end) && sleep(ctx, time.Millisecond); {
		least = min(least, runtime.NumGoroutine())
	}
	return least
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// growth compares a figure's median over the first third of the samples with that over the last.
func growth(samples []sample, figure func(sample) int, leeway int) (early, late int, grew bool) {
	third := len(samples) / 3
	early, late = median(samples[:third], figure), median(samples[len(samples)-third:], figure)
	return early, late, late > early+early/10+leeway
}

func median[T any, N int | time.Duration](items []T, figure func(T) N) N {
	figures := make([]N, len(items))
	for i, item := range items {
		figures[i] = figure(item)
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}
