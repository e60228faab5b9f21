package drill

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/bench/internal/chart"
	"github.com/tiercache/tiercache/degrade"
)

// chartOf draws the results of one scenario, a line for each contender.
func chartOf(results []result) chart.Chart {
	first := results[0]
	c := chart.Chart{
		Title:   fmt.Sprintf("%s (shaded), fleet of %d", first.scenario.title, first.Fleet),
		Seconds: first.plan.length.Seconds(),
	}
	for _, e := range first.plan.episodes {
		c.Shaded = append(c.Shaded, chart.Span{From: e.from.Seconds(), To: e.to.Seconds()})
	}
	success := chart.Panel{Label: "answered, %", AtLeast: 100}
	latency := chart.Panel{Label: "p99 latency, ms", AtLeast: 100, Log: true}
	goodput := chart.Panel{Label: "goodput, %"}
	if first.capacity > 0 {
		goodput.Limit, goodput.LimitLabel = 100, "capacity"
	}
	calls := chart.Panel{Label: "database calls/s"}
	if first.budget > 0 {
		calls.Limit, calls.LimitLabel = first.budget, "budget"
	}
	level := chart.Panel{Label: "level"}
	for l := degrade.Normal; l <= degrade.Severe; l++ {
		level.Steps = append(level.Steps, l.String())
	}
	heap, goroutines := chart.Panel{Label: "live heap, MiB"}, chart.Panel{Label: "goroutines"}

	for i, r := range results {
		c.Series = append(c.Series, r.contender.Name)
		for n, t := range r.steps {
			at := (time.Duration(n)*r.step + r.step/2).Seconds()
			if t.reads > 0 {
				success.Add(i, at, t.percentAnswered())
				latency.Add(i, at, 1000*t.latency.percentile(99).Seconds())
			}
			calls.Add(i, at, float64(t.calls)/r.step.Seconds())
			if r.hasLevels {
				level.Add(i, at, float64(t.level))
			}
		}
		// A single step has too few reads for a steady line.
		for from, period := time.Duration(0), 4*r.step; r.capacity > 0 && from+period <= r.plan.length; from += period {
			goodput.Add(i, (from + period/2).Seconds(), 100*r.goodput(from, from+period))
		}
		for _, s := range r.samples {
			heap.Add(i, s.at.Seconds(), float64(s.heap)/mebibyte)
			goroutines.Add(i, s.at.Seconds(), float64(s.goroutines))
		}
	}
	c.Panels = []chart.Panel{goodput, success, latency, calls, level, heap, goroutines}
	return c
}
