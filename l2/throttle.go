package l2

import (
	"log/slog"
	"sync"
	"time"
)

const throttlePeriod = time.Minute

// throttledLog logs each warning about a cache at most once in throttlePeriod.
type throttledLog struct {
	logger *slog.Logger

	mu       sync.Mutex // guards loggedAt
	loggedAt map[cacheWarning]time.Time
}

type cacheWarning struct{ message, cache string }

func newThrottledLog(logger *slog.Logger) *throttledLog {
	return &throttledLog{logger: logger, loggedAt: map[cacheWarning]time.Time{}}
}

func (l *throttledLog) warn(message, cache string, args ...any) {
	warning := cacheWarning{message, cache}
	l.mu.Lock()
	due := time.Since(l.loggedAt[warning]) >= throttlePeriod
	if due {
		l.loggedAt[warning] = time.Now()
	}
	l.mu.Unlock()
	if due {
		l.logger.Warn(message, append([]any{"cache", cache}, args...)...)
	}
}
