package drill

import (
	"fmt"
	"slices"
	"time"
)

// minCallDelay is the least time allowed between the guard's admitting a call and the database's counting it.
const minCallDelay = 10 * time.Millisecond

// finding is the outcome of a check.
type finding struct {
	ok   bool
	text string
}

func findingf(ok bool, format string, args ...any) finding {
	return finding{ok, fmt.Sprintf(format, args...)}
}

// promises are the checks that fail a drill.
func (r result) promises() []finding {
	// If the process pauses, calls that were admitted at the right rate reach the database bunched together. So the
	// burst may be exceeded by the calls that the budget allows in the longest pause seen.
	delay := max(minCallDelay, r.lateness.percentile(100))
	burst := float64(r.Burst) + r.budget*delay.Seconds()
	findings := []finding{
		findingf(r.verdicts[wrong] == 0, "%d wrong answers", r.verdicts[wrong]),
		findingf(r.verdicts[overwritten] == 0, "%d answers with an overwritten value", r.verdicts[overwritten]),
		findingf(r.verdicts[abandoned] == 0, "%d reads of cached keys unanswered", r.verdicts[abandoned]),
		findingf(r.budget == 0 || r.peakBacklog <= burst, "%.0f database calls beyond the rate, where the burst is %d", r.peakBacklog, r.Burst),
		findingf(r.peakAtOnce <= r.Concurrency, "%d database calls at once from an instance, where the limit is %d", r.peakAtOnce, r.Concurrency),
	}
	return append(findings, r.ownPromises()...)
}

// ownPromises are those that only the result's scenario checks.
func (r result) ownPromises() []finding {
	return slices.Concat(r.oneLoad(), r.survivesOverload(), r.staysFlat(), r.checks)
}

func (r result) oneLoad() []finding {
	if len(r.rounds) == 0 {
		return nil
	}
	most := 0
	for _, round := range r.rounds {
		most = max(most, round.loads)
	}
	return []finding{findingf(most <= 1, "loads in a stampede: %d", most)}
}

func (r result) staysFlat() []finding {
	if len(r.samples) == 0 {
		return nil
	}
	earlyHeap, lateHeap, heapGrew := growth(r.samples, func(s sample) int { return s.heap }, heapLeeway)
	early, late, grew := growth(r.samples, func(s sample) int { return s.goroutines }, goroutineLeeway)
	return []finding{
		findingf(!heapGrew, "heap from %.1f to %.1f MiB", float64(earlyHeap)/mebibyte, float64(lateHeap)/mebibyte),
		findingf(!grew, "goroutines from %d to %d", early, late),
	}
}
