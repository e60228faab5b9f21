package warmup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
)

const maxReports = 64

// report queues a call of OnProgress.
func (r *Runner) report(p Progress) {
	if r.cfg.OnProgress == nil {
		return
	}
	select {
	case r.reports <- p.clone():
	default:
	}
}

func (r *Runner) deliverReports() {
	failing := false
	for p := range r.reports {
		err := isolate(func() error {
			r.cfg.OnProgress(p)
			return nil
		})
		if err != nil && !failing {
			r.logger.Error("The warm-up's OnProgress failed", "error", err)
		}
		failing = err != nil
	}
}

func (r *Runner) logResult(p Progress) {
	level := slog.LevelInfo
	attrs := []slog.Attr{
		slog.String("state", string(p.State)), slog.String("trigger", p.Trigger),
		slog.Int("loaded", p.Loaded), slog.Int("from_redis", p.FromRedis), slog.Int("absent", p.Absent),
		slog.Int("failed", p.Failed), slog.Int("invalid", p.Invalid), slog.Int("skipped", p.Skipped),
		slog.Int("resident", p.Resident), slog.Duration("took", p.EndedAt.Sub(p.StartedAt)),
	}
	if p.Error != "" {
		attrs = append(attrs, slog.String("error", p.Error))
	}
	if len(p.Problems) > 0 {
		attrs = append(attrs, slog.String("first_problem", p.Problems[0].describe()))
	}
	if p.State == Failed || p.Invalid > 0 {
		level = slog.LevelWarn
	}
	r.logger.LogAttrs(context.Background(), level, "Warm-up ended", attrs...)
}

// errCrashed is wrapped when the user's code has not returned.
var errCrashed = errors.New("did not return")

// isolate runs fn, which reaches the user's code, so that a panic or Goexit is an error.
func isolate(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		err := fmt.Errorf("%w: it called runtime.Goexit", errCrashed)
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("%w: panic: %v", errCrashed, p)
			}
			result <- err
		}()
		err = fn()
	}()
	return <-result
}
