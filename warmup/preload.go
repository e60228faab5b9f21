package warmup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

const maxBackoff = time.Minute

// chunk is some keys and what became of each.
type chunk struct {
	keys     []key
	outcomes []plumbing.Preloaded
}

// preload warms the keys, and tries those that fail again.
func (r *Runner) preload(ctx context.Context, keys []key, reload bool) chunk {
	outcomes := make([]plumbing.Preloaded, len(keys))
	for attempt := 0; ; attempt++ {
		var places []int
		var texts []string
		if attempt == 0 {
			places, texts = make([]int, 0, len(keys)), make([]string, 0, len(keys))
		}
		for i, k := range keys {
			if attempt == 0 || worthRetrying(outcomes[i].Err) {
				places, texts = append(places, i), append(texts, k.text)
			}
		}
		if len(texts) == 0 || attempt > 0 && !r.backOff(ctx, attempt-1) {
			return chunk{keys, outcomes}
		}
		var tried []plumbing.Preloaded
		crashed := crash.Contain(func() error {
			tried = plumbing.CacheOf(r.cache).Preload(ctx, texts, reload)
			return nil
		})
		for i, place := range places {
			if crashed != nil {
				outcomes[place].Err = fmt.Errorf("preloading %w", crashed)
			} else {
				outcomes[place] = tried[i]
			}
		}
	}
}

func worthRetrying(err error) bool {
	return err != nil && !errors.Is(err, tiered.ErrNotFound) && !errors.Is(err, tiered.ErrClosed)
}

// backOff pauses before the next try, and reports whether there is to be one.
func (r *Runner) backOff(ctx context.Context, retriesMade int) bool {
	if retriesMade >= r.cfg.Retries {
		return false
	}
	pause := min(min(r.cfg.Backoff, maxBackoff)<<min(retriesMade, 24), maxBackoff)
	return wait.Sleep(ctx, pause-rand.N(pause/4+1)) // so that a fleet does not retry in step
}
