package drill

import (
	"context"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testserver"
)

var model = Settings{DBConns: 8, DBLatency: 20 * time.Millisecond, Contention: 2}

func TestWhatTheModelsAnswerASecond(t *testing.T) {
	for name, tc := range map[string]struct {
		open    func(testserver.TB, Settings) *limitedDatabase
		clients int
		want    float64
	}{
		"half busy":                 {queueingDatabase, 4, 200},
		"with a queue":              {queueingDatabase, 58, 400},
		"contended, with no queue":  {contendedDatabase, 8, 400},
		"contended, with 50 queued": {contendedDatabase, 58, 200},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := tc.open(t, model)
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				var clients sync.WaitGroup
				var answers atomic.Int64
				for range tc.clients {
					clients.Go(func() {
						for ctx.Err() == nil {
							if _, err := d.query(ctx, []int64{1}); err == nil {
								answers.Add(1)
							}
						}
					})
				}
				clients.Wait()
				time.Sleep(time.Second) // for the queries that their callers left
				if got := float64(answers.Load()) / 10; d.capacity != 400 || math.Abs(got-tc.want) > 0.1*tc.want || d.inside.Load() != 0 {
					t.Errorf("%v a second, want %v; the capacity is %v, and %d queries remain", got, tc.want, d.capacity, d.inside.Load())
				}
			})
		})
	}
}

func TestAQueryThatHasStartedOutlastsItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, start := queueingDatabase(t, Settings{DBConns: 1, DBLatency: time.Second}), time.Now()
		for range 2 { // the second leaves before it has a connection
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			if _, err := d.query(ctx, nil); err == nil {
				t.Error("a caller outwaited its deadline")
			}
			cancel()
		}
		if _, err := d.query(t.Context(), nil); err != nil || time.Since(start) != 2*time.Second {
			t.Errorf("the next query ended after %v, with error %v", time.Since(start), err)
		}
	})
}

func TestHowABrownOutIsJudged(t *testing.T) {
	const second = time.Second
	for name, tc := range map[string]struct {
		answers           int // in each second of the overload's second half
		slowAt            time.Duration
		enough, recovered bool
	}{
		"just enough, just in time": {70, 17 * second, true, true},
		"too few":                   {69, 0, false, true},
		"slow for too long":         {100, 17*second + 1, true, false},
	} {
		r := result{record: newRecord(Settings{}, once(overload, overloadLength)(Settings{Recovery: 10 * second}))}
		r.capacity = 100
		for at := time.Duration(0); at < overloadLength; at += second {
			for n := range 200 {
				if at < overloadLength/2 || n < tc.answers {
					r.addRead(at, at, at, answered, true)
				} else {
					r.addRead(at, at, at, failed, true)
				}
			}
		}
		r.addRead(tc.slowAt, tc.slowAt, tc.slowAt+promptRead+1, answered, true)
		if got := r.survivesOverload(); got[0].ok != tc.enough || got[1].ok != tc.recovered {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestALateAnswerIsNoneInABrownOut(t *testing.T) {
	deaf := flawed(func(env Env) getFunc {
		return func(ctx context.Context, id int64) (Row, error) { return env.Load(context.WithoutCancel(ctx), id) }
	})
	if _, output := drillWith(t, deaf, "-scenario brownout -deadline 10ms -fault 2s"); !strings.Contains(output, " 0% of the capacity of 400") {
		t.Error(output)
	}
}

func TestPostgresHasTheRowsAndACapacity(t *testing.T) {
	d := postgresDatabase(t, Settings{})
	rows, err := d.query(t.Context(), []int64{7, mostNewKeys - 1, mostNewKeys})
	if err != nil || len(rows) != 2 || rows[7].Text != rowOf(7, 0).Text || d.capacity <= 0 {
		t.Errorf("got %v and error %v, with a capacity of %v", rows, err, d.capacity)
	}
}
