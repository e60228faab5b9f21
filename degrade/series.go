package degrade

import "time"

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
	demand            int           // loads wanted, whether made, refused or shed
	work              time.Duration // how long they would take
	crowded           int           // ticks in which loads lacked a slot
}

func (s sample) plus(o sample) sample {
	return sample{s.succeeded + o.succeeded, s.failed + o.failed, s.demand + o.demand, s.work + o.work, s.crowded + o.crowded}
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

// sum adds the ticks from the from-th newest up to the to-th.
func (s series) sum(from, to int) (total sample) {
	for _, one := range s[min(from, len(s)):min(to, len(s))] {
		total = total.plus(one)
	}
	return total
}

// fallsBelow judges the newest loads that make a large enough sample.
func (s series) fallsBelow(threshold float64, minSample int) (recent sample, below bool) {
	for i, one := range s {
		if recent = recent.plus(one); i+1 >= recentTicks && recent.loads() >= minSample {
			return recent, recent.failed >= minFailures && recent.success() < threshold
		}
	}
	return recent, false
}

// staysNear reports whether, over the whole window, loads fail at more than
// half the rate that the threshold allows. It needs no minimum sample, since a
// raised level may let few loads through.
func (s series) staysNear(threshold float64) bool {
	all := s.sum(0, len(s))
	return all.failed > 0 && all.success() < (1+threshold)/2
}
