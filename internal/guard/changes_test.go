package guard_test

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

func TestEachChangeGoesToTheCallbackTheLogAndTheHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		var alerts []degrade.Change
		r := newRig(t, degrade.Config{OnChange: func(c degrade.Change) { alerts = append(alerts, c) }}, slog.NewTextHandler(&log, nil))
		r.SetManual(new(warning), "drill")
		r.SetManual(new(warning), "drill")
		r.SetManual(nil, "")
		start := time.Now()
		for range 10 {
			r.wantErr(r.core.load(0, guard.Succeeded), nil)
		}
		r.core.trip()
		time.Sleep(recovery)
		r.Close()

		want := []degrade.Change{
			{At: start, From: normal, To: warning, Reason: "drill", Manual: true},
			{At: start, From: warning, To: normal, Reason: "back to automatic: all is well"},
			{At: start.Add(time.Second), From: normal, To: errorLevel, Reason: "10 of the last 20 core loads succeeded (50.0%, below 90%)"},
			{At: start.Add(14 * time.Second), From: errorLevel, To: warning, Reason: "calm for 4 s after error"},
			{At: start.Add(18 * time.Second), From: warning, To: normal, Reason: "calm for 4 s after warning"},
		}
		if history := r.Stats().History; !slices.Equal(history, want) || !slices.Equal(alerts, want) {
			t.Errorf("history: %+v\nalerts: %+v\nwant: %+v", history, alerts, want)
		}
		if lines := strings.Count(log.String(), "\n"); lines != len(want)+1 ||
			!strings.Contains(log.String(), `level=WARN msg="The level changed" from=normal to=error reason="10 of the last 20`) ||
			!strings.Contains(log.String(), `msg="The database's breaker opened" cache=core`) {
			t.Errorf("want a line for each change and one for the breaker, got:\n%s", &log)
		}
	})
}

func TestCallbackThatHangsOrPanicsStopsNothing(t *testing.T) {
	hang, calls := chan struct{}(nil), 0
	cfg := degrade.Config{OnChange: func(degrade.Change) {
		calls++
		<-hang
		panic("no pager")
	}}
	simulate(t, cfg, func(r *rig) {
		hang = make(chan struct{})
		for i := range 201 {
			r.SetManual(new(degrade.Level(1+i%2)), "")
			synctest.Wait()
		}
		if history := r.Stats().History; len(history) != 64 || history[63].To != warning {
			r.Errorf("want the last 64 changes, got %+v", history)
		}
		close(hang)
		r.Close()
		if calls != 65 {
			r.Errorf("OnChange was called %d times, want once and then for the 64 that waited", calls)
		}
	})
}

// logFunc is a logger's output.
type logFunc func()

func (f logFunc) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

// A pipe that nobody reads blocks the logger just when there is most to say.
func TestLoggerThatBlocksHoldsUpNoOtherCaller(t *testing.T) {
	for name, announce := range map[string]func(*rig){
		"manual level":    func(r *rig) { r.SetManual(new(warning), "") },
		"automatic level": func(r *rig) { r.SetRedis(guard.RedisDown) },
		"breaker": func(r *rig) {
			for range 10 {
				_ = r.core.load(0, guard.Failed)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Not under synctest, which cannot wait for a goroutine that is stuck on a mutex.
			blocked, resume := make(chan struct{}), make(chan struct{})
			r := newRig(t, degrade.Config{}, slog.NewTextHandler(logFunc(sync.OnceFunc(func() { close(blocked); <-resume })), nil))
			defer close(resume)
			r.traffic.Go(func() { announce(r) })
			<-blocked

			answered := make(chan struct{})
			r.traffic.Go(func() {
				defer close(answered)
				_, _ = r.Stats(), r.core.Admit(guard.Request{})
			})
			select {
			case <-answered:
			case <-time.After(10 * time.Second):
				t.Error("the guard is locked while it logs")
			}
		})
	}
}

func TestLoggerThatBlocksHoldsUpNoLoadAndNoLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume, lines := make(chan struct{}), 0
		r := newRig(t, degrade.Config{}, slog.NewTextHandler(logFunc(func() { <-resume; lines++ }), nil))
		r.core.trip()
		r.SetRedis(guard.RedisDown)
		r.reaches(warning, promptly)
		r.SetRedis(guard.RedisInUse)
		r.reaches(normal, recovery)
		for i := range 2000 {
			r.SetManual(new(degrade.Level(1+i%2)), "")
		}
		close(resume)
		r.Close()
		if lines != 1+1024+1 {
			r.Errorf("got %d lines, want the one that blocked, the 1,024 that waited and one about the rest", lines)
		}
	})
}
