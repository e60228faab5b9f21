package warmup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// byHand is the trigger of the runs that Start and Run begin.
const byHand = "manual"

// ErrRunning means that a run is under way. Wait for it to end, or cancel it.
var ErrRunning = errors.New("warmup: a run is under way")

// Runner warms one cache, one run at a time. It is safe for concurrent use.
type Runner struct {
	cache  tiered.Handle
	cfg    Config
	logger *slog.Logger

	life    context.Context
	stop    context.CancelCauseFunc
	runs    sync.WaitGroup
	ended   chan struct{} // closed when the last run has ended for good
	ready   chan struct{}
	reports chan Progress // on their way to OnProgress

	mu       sync.Mutex // guards the rest, and orders runs' Add before its Wait
	current  *run
	progress *Progress
	manual   *Progress
	warm     bool
	nextAt   time.Time
}

// New starts a runner, which lives until it or the cache's group is closed. With
// a Source, the start-up run is under way when New returns.
func New(cache tiered.Handle, cfg Config) (*Runner, error) {
	if cache == (tiered.Handle{}) {
		return nil, errors.New("warmup: the cache's handle is zero")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("warmup.Config: %w", err)
	}
	r := &Runner{
		cache:   cache,
		cfg:     cfg.withDefaults(),
		logger:  plumbing.GroupOf(cache.Group()).Logger.With("cache", cache.Name()),
		ended:   make(chan struct{}),
		ready:   make(chan struct{}),
		reports: make(chan Progress, maxReports),
	}
	if r.groupClosed() {
		return nil, tiered.ErrClosed
	}
	r.life, r.stop = context.WithCancelCause(context.Background())
	losses := r.redis().Losses
	if cfg.Every > 0 {
		r.nextAt = time.Now().Add(cfg.Every)
	}
	if cfg.Source.isZero() {
		close(r.ready)
	} else if _, err := r.begin(r.life, "start-up", Request{Reload: cfg.Reload}); err != nil {
		r.stop(err)
		return nil, err
	}
	go r.deliverReports()
	go r.supervise(losses)
	return r, nil
}

// Name returns the cache's name.
func (r *Runner) Name() string { return r.cache.Name() }

// Start begins a run in the background, or returns [ErrRunning] or [tiered.ErrClosed].
func (r *Runner) Start(req Request) error {
	_, err := r.begin(r.life, byHand, req)
	return err
}

// Run is [Runner.Start], and waits for the result. The run is cancelled if ctx
// ends. The error is nil if the run ended [Done] or [Full].
func (r *Runner) Run(ctx context.Context, req Request) (Progress, error) {
	run, err := r.begin(ctx, byHand, req)
	if err != nil {
		return Progress{}, err
	}
	<-run.ended
	return run.progress, run.err
}

// Cancel ends the run under way, if there is one, and waits for that. What it
// has warmed stays, queries already sent finish by themselves, and the schedule goes on.
func (r *Runner) Cancel() {
	r.mu.Lock()
	run := r.current
	r.mu.Unlock()
	if run != nil {
		run.cancel(context.Canceled)
		<-run.ended
	}
}

// Status returns a snapshot of the runner.
func (r *Runner) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := Status{Cache: r.Name(), Ready: r.Ready(), Warm: r.warm, Running: r.current != nil, NextAt: r.nextAt}
	if r.progress != nil {
		status.Progress = new(r.progress.clone())
	}
	if r.manual != nil {
		status.Manual = new(r.manual.clone())
	}
	return status
}

// Ready reports whether the service should take traffic: the Config's Source is
// warm, or ReadyAfter has passed, or there is no Source. Once true, it stays so.
func (r *Runner) Ready() bool { return isClosed(r.ready) }

// Wait returns nil once the runner is [Runner.Ready]. If ctx ends or the runner
// is closed before that, it returns ctx's error or [tiered.ErrClosed].
func (r *Runner) Wait(ctx context.Context) error {
	select {
	case <-r.ready:
	case <-ctx.Done():
	case <-r.life.Done():
	}
	switch {
	case r.Ready():
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return tiered.ErrClosed
}

// Close cancels the run under way, waits for it to end, and stops the schedule.
// Closing the group does the same, without the waiting.
func (r *Runner) Close() {
	r.shut()
	<-r.ended
}

func (r *Runner) shut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stop(tiered.ErrClosed)
	r.nextAt = time.Time{}
	if r.current != nil {
		r.current.cancel(tiered.ErrClosed)
	}
}

func (r *Runner) begin(ctx context.Context, trigger string, req Request) (*run, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil || r.groupClosed() {
		return nil, tiered.ErrClosed
	}
	if r.current != nil {
		return nil, ErrRunning
	}
	run := r.newRun(ctx, trigger, req)
	r.current = run
	r.showLocked(run.progress)
	r.runs.Go(func() {
		run.execute()
		r.end(run)
	})
	return run, nil
}

// publish shows a step of the run under way.
func (r *Runner) publish(p Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.showLocked(p)
	if len(r.reports) == 0 {
		r.report(p)
	}
}

// showLocked makes p what Status returns. The caller holds r.mu.
func (r *Runner) showLocked(p Progress) {
	if r.progress = &p; p.Trigger == byHand {
		r.manual = &p
	}
}

func (r *Runner) end(run *run) {
	r.logResult(run.progress)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = nil
	r.showLocked(run.progress.clone())
	if run.configured && run.err == nil {
		r.warm = true
		r.becomeReadyLocked()
	}
	r.report(run.progress)
	close(run.ended)
}

// becomeReadyLocked reports false if the runner was ready already. The caller holds r.mu.
func (r *Runner) becomeReadyLocked() bool {
	if r.Ready() {
		return false
	}
	close(r.ready)
	return true
}

func (r *Runner) groupClosed() bool { return isClosed(plumbing.GroupOf(r.cache.Group()).Done) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
