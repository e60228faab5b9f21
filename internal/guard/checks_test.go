package guard_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

// check returns the time from the start of a check to that of the next.
func (f *feed) check(keys int, takes time.Duration, outcome guard.Outcome) time.Duration {
	time.Sleep(f.rig.CheckDelay())
	began := time.Now()
	time.Sleep(takes)
	f.CountCheck(keys, began, outcome)
	return (takes + f.rig.CheckDelay()).Round(time.Millisecond)
}

func TestChecksArePacedByTheirCostAndTheFleetsLastKnownSize(t *testing.T) {
	const ms = time.Millisecond
	busy := func(r *rig) {
		stop := r.core.run(pattern{perSecond: 1000, takes: 5 * ms})
		time.Sleep(3 * time.Second)
		stop()
	}
	for name, tc := range map[string]struct {
		rate        float64
		before      func(*rig)
		keys        int
		takes       time.Duration
		outcome     guard.Outcome
		least, most time.Duration
	}{
		"nothing known":                  {keys: 1, takes: 5 * ms, least: 200 * ms, most: 200 * ms},
		"a tenth of the rate":            {rate: 100, keys: 1, takes: ms, least: 400 * ms, most: 400 * ms},
		"a slow query within the rate":   {rate: 1000, keys: 1, takes: 20 * ms, least: 40 * ms, most: 40 * ms},
		"a batch costs its time":         {rate: 100, keys: 100, takes: 30 * ms, least: 1200 * ms, most: 1200 * ms},
		"or its keys":                    {rate: 1000, keys: 10, takes: 30 * ms, least: 400 * ms, most: 400 * ms},
		"more has been borne":            {before: busy, keys: 1, takes: 5 * ms, least: 40 * ms, most: 42 * ms},
		"but that was long ago":          {before: func(r *rig) { busy(r); time.Sleep(2 * time.Hour) }, keys: 1, takes: 5 * ms, least: 200 * ms, most: 200 * ms},
		"a quick failure":                {keys: 1, takes: ms, outcome: guard.Failed, least: 1001 * ms, most: 1001 * ms},
		"a timeout does not stop checks": {keys: 1, takes: 5 * time.Second, outcome: guard.Failed, least: 65 * time.Second, most: 65 * time.Second},
		"some loads fail": {before: func(r *rig) {
			r.core.run(pattern{perSecond: 1000, takes: 5 * ms, failing: 0.05})
			time.Sleep(3 * time.Second)
		}, keys: 1, takes: 5 * ms, least: 800 * ms, most: 800 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, degrade.Config{Rate: tc.rate}, func(r *rig) {
				r.SetInstances(4)
				r.SetInstances(0)
				time.Sleep(time.Second) // an instance that joins has no turns to spare
				if r.SetRedis(guard.RedisDown); tc.before != nil {
					tc.before(r)
				}
				if got := r.core.check(tc.keys, tc.takes, tc.outcome); got < tc.least || got > tc.most || !r.core.MayCheck() {
					r.Errorf("checks are %v apart, want %v to %v; allowed: %t", got, tc.least, tc.most, r.core.MayCheck())
				}
			})
		})
	}
}

func TestAFailingDatabaseGetsNoChecks(t *testing.T) {
	simulate(t, degrade.Config{}, func(r *rig) {
		r.core.run(pattern{perSecond: 100, takes: time.Millisecond, failing: 0.3})
		if time.Sleep(5 * time.Second); r.core.MayCheck() {
			r.Errorf("checks are allowed at level %v", r.Level())
		}
	})
}
