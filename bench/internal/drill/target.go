package drill

import "time"

const (
	promptly = 10 * time.Millisecond
	// breakerGrace is how long a dead database may go on being called.
	breakerGrace = 2 * time.Second
	sparedShare  = 0.05
)

// target is an aim for the default settings on a quiet machine. A miss fails a drill only with -strict.
type target func(result) finding

func (r result) targets() (findings []finding) {
	for _, target := range r.scenario.targets {
		findings = append(findings, target(r))
	}
	return findings
}

func allAnswered(r result) finding {
	return findingf(r.inFault.answered == r.inFault.reads, "all reads answered: %d of %d", r.inFault.answered, r.inFault.reads)
}

func p99Low(r result) finding {
	p99 := r.inFault.latency.percentile(99)
	return findingf(p99 < promptly, "p99 under %v: %s", promptly, millis(p99))
}

func databaseSpared(r result) finding {
	outage := r.plan.episodes[0]
	healthy, _ := r.callRate(outage.from-time.Second, outage.from)
	during, measured := r.callRate(outage.from+breakerGrace, outage.to)
	if !measured || healthy == 0 {
		return findingf(false, "database spared: not measured, for lack of calls before the fault or of time in it")
	}
	return findingf(during < sparedShare*healthy, "after %v, under %.0f%% of the healthy call rate: %.1f%% (%.1f of %.0f a second)",
		breakerGrace, 100*sparedShare, 100*during/healthy, during, healthy)
}

func lastWaiterPrompt(r result) finding {
	wait := median(r.rounds, func(r round) time.Duration { return r.lastWaiter })
	return findingf(wait <= promptly, "last waiter within %v of the load: %s (median of %d stampedes)", promptly, millis(wait), len(r.rounds))
}
