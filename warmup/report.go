package warmup

import (
	"context"
	"log/slog"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/units"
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
		err := crash.Contain(func() error {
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
		slog.String("state", string(p.State)), slog.String("trigger", p.Trigger), slog.String("keys_from", p.SourceName),
		slog.Int("found", p.Found), slog.Int("loaded", p.Loaded), slog.Int("from_redis", p.FromRedis), slog.Int("absent", p.Absent),
		slog.Int("failed", p.Failed), slog.Int("invalid", p.Invalid), slog.Int("unrelated", p.Unrelated), slog.Int("repeated", p.Repeated),
		slog.Int("skipped", p.Skipped), slog.Int("resident", p.Resident), slog.String("took", units.Duration(p.EndedAt.Sub(p.StartedAt))),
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
