package drill

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyANewRowLoadedAsRedisFailsNeedNotBeHeld(t *testing.T) {
	const redisFails = 59 * time.Second
	for name, tc := range map[string]struct {
		loads []time.Duration
		want  verdict
	}{
		"well before": {[]time.Duration{redisFails - 2*time.Second}, abandoned},
		"just before": {[]time.Duration{redisFails - time.Millisecond}, failed},
		"just after":  {[]time.Duration{redisFails + time.Millisecond}, failed},
		"well after":  {[]time.Duration{redisFails + 2*time.Second}, abandoned},
		"reloaded":    {[]time.Duration{0, redisFails}, abandoned},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, start := Settings{Keys: 1, StaleFor: time.Minute}, time.Now()
				m := newMember(s, newDatabase(s))
				m.faultAt.Store(start.Add(redisFails).UnixNano())
				m.Get = func(_ context.Context, id int64) (Row, error) { return rowOf(id, 0), nil }
				for _, at := range tc.loads {
					time.Sleep(time.Until(start.Add(at)))
					m.read(t.Context(), 0)
				}
				time.Sleep(10 * time.Second) // a row loaded at the start has ended by now
				m.Get = func(context.Context, int64) (Row, error) { return Row{}, errDatabaseDown }
				if got := m.read(t.Context(), 0); got != tc.want {
					t.Errorf("verdict %d, want %d", got, tc.want)
				}
			})
		})
	}
}

func TestWarmingRepeatsABatchThatWasNotKept(t *testing.T) {
	for name, tc := range map[string]struct{ keptFrom, passes int }{
		"kept at once":  {1, 2},
		"kept at third": {3, 4},
		"never kept":    {mostWarmPasses + 1, mostWarmPasses},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := Settings{Keys: 2, StaleFor: time.Minute}
				m, passes := newMember(s, newDatabase(s)), 0
				rows := map[int64]Row{0: rowOf(0, 0)}
				m.GetMany = func(context.Context, []int64) (map[int64]Row, error) {
					time.Sleep(time.Millisecond)
					if passes++; passes <= tc.keptFrom {
						rows[1] = rowOf(1, 0)
					}
					return rows, nil
				}
				if err := m.warm(t.Context(), firstIDs(s.Keys)); err != nil || passes != tc.passes {
					t.Errorf("%d passes and error %v, want %d and none", passes, err, tc.passes)
				}
				m.Get = func(context.Context, int64) (Row, error) { return Row{}, errDatabaseDown }
				if got := m.read(t.Context(), 1); got != abandoned {
					t.Errorf("verdict %d for a warmed row, want %d", got, abandoned)
				}
			})
		})
	}
}
