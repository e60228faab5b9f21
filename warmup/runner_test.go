package warmup_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestWrongSettingIsNamed(t *testing.T) {
	c := new(database).cache(t, alone)
	for field, cfg := range map[string]warmup.Config{
		"Every is -1ns": {Source: warmup.Hot(), Every: -1},
		"Every is set":  {Every: time.Hour},
		"ReadyAfter":    {ReadyAfter: -1},
		"Concurrency":   {Concurrency: 257},
		"Retries":       {Retries: -2},
		"Backoff":       {Backoff: -1},
		"RewarmKeys":    {RewarmKeys: -2},
	} {
		_, err := warmup.New(c.Handle(), cfg)
		if err == nil {
			t.Fatalf("%s was accepted", field)
		}
		wantText(t, err.Error(), "field "+field)
	}
	if _, err := warmup.New(tiered.Handle{}, warmup.Config{}); err == nil {
		t.Fatal("a zero handle was accepted")
	}
}

func TestReadyOnceWarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: taking(time.Second)}).cache(t, alone)
		equal(t, "ready with no source", newRunner(t, c, warmup.Config{}).Ready(), true)

		began := time.Now()
		r := newRunner(t, c, warmup.Config{Source: first(c, 5)})
		equal(t, "running", r.Status().Running, true)
		equal(t, "ready", r.Ready(), false)
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantErr(t, r.Wait(impatient), context.DeadlineExceeded)

		must(t, r.Wait(t.Context()))
		equal(t, "wait", time.Since(began), time.Second)
		equal(t, "warm", r.Status().Warm, true)
		equal(t, "trigger", r.Status().Progress.Trigger, "start-up")
	})
}

func TestReadyAtTheDeadlineIfTheRunFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		began := time.Now()
		r := newRunner(t, c, warmup.Config{Source: streamed(c, 1, func() error { return errDatabase }), ReadyAfter: time.Minute})
		pass(time.Second)
		_, err := r.Run(t.Context(), warmup.Request{Source: first(c, 5)}) // other keys do not count
		must(t, err)
		must(t, r.Wait(t.Context()))
		equal(t, "wait", time.Since(began), time.Minute)
		equal(t, "warm", r.Status().Warm, false)
	})
}

func TestScheduleWaitsForTheNormalLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(database)
		c := db.cache(t, alone)
		r := newRunner(t, c, warmup.Config{Source: first(c, 5), Reload: true, Every: time.Minute})
		pass(2*time.Minute + time.Second)
		equal(t, "runs", db.queries.Load(), 3)
		equal(t, "trigger", r.Status().Progress.Trigger, "schedule")
		equal(t, "next", time.Until(r.Status().NextAt), 59*time.Second)

		must(t, c.Group().SetLevel(t.Context(), degrade.Warning, tiered.Switch{Reason: "a test"}))
		pass(5 * time.Minute)
		equal(t, "runs at warning", db.queries.Load(), 3)
		_, err := r.Run(t.Context(), warmup.Request{Reload: true})
		must(t, err)
		equal(t, "runs with one by hand", db.queries.Load(), 4)

		must(t, c.Group().LiftLevel(t.Context()))
		pass(30 * time.Second)
		equal(t, "runs, the missed ones as one", db.queries.Load(), 5)
	})
}

func TestOneRunAtATimeUntilCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{during: taking(time.Second)}
		c := db.cache(t, alone)
		r := newRunner(t, c, warmup.Config{})
		r.Cancel()
		must(t, r.Start(warmup.Request{Source: first(c, 10_000)}))
		wantErr(t, r.Start(warmup.Request{}), warmup.ErrRunning)
		pass(1500 * time.Millisecond)
		wantCounts(t, *r.Status().Progress, counts{State: warmup.Running, Total: 10_000, Loaded: 10})

		began := time.Now()
		r.Cancel()
		equal(t, "time to cancel", time.Since(began), 0)
		wantCounts(t, *r.Status().Progress, counts{State: warmup.Cancelled, Total: 10_000, Loaded: 10, Skipped: 9990, Resident: 10})
		pass(time.Minute)
		equal(t, "queries", db.queries.Load(), 2)
		must(t, r.Start(warmup.Request{}))
	})
}

func TestRunKeepsItsDeadlineThoughTheSourceHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		hang := make(chan struct{})
		defer close(hang)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r := newRunner(t, c, warmup.Config{})
		p, err := r.Run(ctx, warmup.Request{Source: streamed(c, 12, func() error { <-hang; return nil })})
		wantErr(t, err, context.DeadlineExceeded)
		wantCounts(t, p, counts{State: warmup.Cancelled, Loaded: 10, Skipped: 2, Resident: 10})
		r.Close()
	})
}

func TestProgressIsReportedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: taking(time.Second)}).cache(t, alone)
		var mu sync.Mutex
		var reports []warmup.Progress
		newRunner(t, c, warmup.Config{Source: first(c, 5000), OnProgress: func(p warmup.Progress) {
			mu.Lock()
			defer mu.Unlock()
			reports = append(reports, p)
		}})
		pass(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if len(reports) < 5 {
			t.Fatalf("only %d reports", len(reports))
		}
		for i, p := range reports[:len(reports)-1] {
			if p.State != warmup.Running || p.Total != 5000 || p.Done > reports[i+1].Done {
				t.Fatalf("report %d is %+v, and the next %+v", i, p, reports[i+1])
			}
		}
		wantCounts(t, reports[len(reports)-1], counts{State: warmup.Done, Total: 5000, Loaded: 5000, Resident: 5000})
	})
}

func TestCrashingCallbackIsCalledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, crash := range crashes {
			c := new(database).cache(t, alone)
			var results atomic.Int64
			r := newRunner(t, c, warmup.Config{OnProgress: func(p warmup.Progress) {
				if p.State == warmup.Done {
					results.Add(1)
				}
				crash()
			}})
			for range 2 {
				_, err := r.Run(t.Context(), warmup.Request{Source: first(c, 50)})
				must(t, err)
			}
			synctest.Wait()
			equal(t, "results reported", results.Load(), 2)
		}
	})
}

func TestCallbackMayHangOrCloseTheRunner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		hang := make(chan struct{})
		var r *warmup.Runner
		r = newRunner(t, c, warmup.Config{OnProgress: func(warmup.Progress) { <-hang; r.Close() }})
		for range 70 {
			_, err := r.Run(t.Context(), warmup.Request{Source: first(c, 5)})
			must(t, err)
		}
		close(hang)
		synctest.Wait()
		wantErr(t, r.Start(warmup.Request{}), tiered.ErrClosed)
	})
}

// The bubble fails the test if a goroutine of the runner, which nobody closes, is left.
func TestRunnerEndsWithItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: taking(time.Second)}).cache(t, alone)
		r, err := warmup.New(c.Handle(), warmup.Config{Source: first(c, 1000), Every: time.Hour, OnProgress: func(warmup.Progress) {}})
		must(t, err)
		pass(1500 * time.Millisecond)
		must(t, c.Group().Close())
		wantErr(t, r.Wait(t.Context()), tiered.ErrClosed)
		synctest.Wait()
		wantCounts(t, *r.Status().Progress, counts{State: warmup.Cancelled, Total: 1000, Loaded: 10, Skipped: 990})
		wantErr(t, r.Start(warmup.Request{}), tiered.ErrClosed)
		_, err = warmup.New(c.Handle(), warmup.Config{})
		wantErr(t, err, tiered.ErrClosed)
	})
}
