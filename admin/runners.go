package admin

import (
	"fmt"
	"sync"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// runners holds each cache's warm-up runner.
type runners struct {
	mu     sync.Mutex // guards byName
	byName map[string]*warmup.Runner
}

func newRunners(group *tiered.Group, configured []*warmup.Runner) (*runners, error) {
	byName := map[string]*warmup.Runner{}
	for i, runner := range configured {
		if runner == nil {
			return nil, fmt.Errorf("field Warmups has nil at index %d", i)
		}
		name := runner.Name()
		if _, ok := group.Cache(name); !ok {
			return nil, fmt.Errorf("field Warmups has a runner for cache %s, which the group lacks", name)
		}
		if byName[name] != nil {
			return nil, fmt.Errorf("field Warmups has two runners for cache %s", name)
		}
		byName[name] = runner
	}
	return &runners{byName: byName}, nil
}

func (r *runners) find(cache string) *warmup.Runner {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byName[cache]
}

func (r *runners) findOrMake(cache tiered.Handle) (*warmup.Runner, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if runner := r.byName[cache.Name()]; runner != nil {
		return runner, nil
	}
	// One warm-up by hand must not leave the cache warming itself ever after.
	runner, err := warmup.New(cache, warmup.Config{RewarmKeys: tiered.Off})
	if err == nil {
		r.byName[cache.Name()] = runner
	}
	return runner, err
}

// status is nil for a cache without a runner.
func (r *runners) status(cache string) *warmup.Status {
	if runner := r.find(cache); runner != nil {
		return new(runner.Status())
	}
	return nil
}
