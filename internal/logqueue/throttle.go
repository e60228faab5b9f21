package logqueue

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Throttle logs each warning about each cache at most once a minute. The zero Throttle is ready for use.
type Throttle struct {
	byWarning sync.Map // of *rate.Sometimes, by message and cache
}

// Warn logs the message, with the cache's name and args, if it is due.
func (t *Throttle) Warn(logger *slog.Logger, message, cache string, args ...any) {
	sometimes, _ := t.byWarning.LoadOrStore([2]string{message, cache}, &rate.Sometimes{Interval: time.Minute})
	sometimes.(*rate.Sometimes).Do(func() { logger.Warn(message, append([]any{"cache", cache}, args...)...) })
}
