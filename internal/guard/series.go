package guard

import (
	"math"
	"time"
)

const (
	tick = 250 * time.Millisecond
	// recentTicks is the least that a rate must cover to raise the level.
	recentTicks = 4
	// minFailures keeps a stray failure in a small sample from raising the level.
	minFailures = 3
)

// sample is what happened in one tick, or the sum of several.
type sample struct {
	succeeded, failed int
	repeated          int           // the part of failed that is the same few keys failing again
	demand            int           // loads wanted, whether made, refused or shed
	work              time.Duration // how long they would take
	crowded           int           // ticks in which loads lacked a slot
	throttled         int           // ticks in which loads lacked a turn
}

func (s sample) plus(o sample) sample {
	return sample{
		s.succeeded + o.succeeded, s.failed + o.failed, s.repeated + o.repeated, s.demand + o.demand,
		s.work + o.work, s.crowded + o.crowded, s.throttled + o.throttled,
	}
}

func (s sample) withoutRepeats() sample {
	s.failed, s.repeated = s.failed-s.repeated, 0
	return s
}

func (s sample) loads() int { return s.succeeded + s.failed }

func (s sample) success() float64 { return float64(s.succeeded) / float64(s.loads()) }

// series is the samples of the window, newest first.
type series []sample

func (s series) push(newest sample, length int) series {
	if len(s) < length {
		s = append(s, sample{})
	}
	copy(s[1:], s)
	s[0] = newest
	return s
}

func (s series) plus(o series) series {
	for i := range o {
		if i == len(s) {
			s = append(s, sample{})
		}
		s[i] = s[i].plus(o[i])
	}
	return s
}

func (s series) withoutRepeats() series {
	distinct := make(series, len(s))
	for i, one := range s {
		distinct[i] = one.withoutRepeats()
	}
	return distinct
}

// retract takes back a failure that was counted so many ticks ago.
func (s series) retract(age uint64) {
	if age < uint64(len(s)) && s[age].failed > s[age].repeated {
		s[age].failed--
	}
}

// sum adds the ticks from the from-th newest up to the to-th.
func (s series) sum(from, to int) (total sample) {
	for _, one := range s[min(from, len(s)):min(to, len(s))] {
		total = total.plus(one)
	}
	return total
}

// fallsBelow reports whether the share of loads that succeed is below the threshold by more than
// chance. It begins with the newest ticks that have minSample loads, and looks further back while the
// share stays below. So a deep fall is seen in a second, and a slight one within the window.
func (s series) fallsBelow(threshold float64, minSample int) (recent sample, below bool) {
	for i, one := range s {
		if recent = recent.plus(one); i+1 < recentTicks || recent.loads() < minSample {
			continue
		}
		if recent.success() >= threshold {
			break
		}
		allowed, margin := recent.allowance(threshold)
		if recent.failed >= minFailures && float64(recent.failed) > allowed+margin {
			return recent, true
		}
	}
	return recent, false
}

// staysNear reports whether the window's failures are too many to leave a level:
// over half of what the threshold allows, or within chance of it. It needs no
// minimum sample, since a raised level may let few loads through.
func (s series) staysNear(threshold float64) bool {
	all := s.sum(0, len(s))
	allowed, margin := all.allowance(threshold)
	return all.failed > 0 && float64(all.failed) > min(allowed/2, allowed-margin)
}

// allowance is how many of the loads may fail at a threshold, and how far from that the count may be by chance.
func (s sample) allowance(threshold float64) (allowed, margin float64) {
	allowed = float64(s.loads()) * (1 - threshold)
	return allowed, chance(allowed * threshold)
}

// chance is how far a count with this variance may be from its mean by chance: two standard deviations, plus one.
func chance(variance float64) float64 { return 2*math.Sqrt(variance) + 1 }
