package wire

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/record"
)

// NoRemote is the second tier of a group without Redis. It is never readable,
// holds nothing, confirms every write, and keeps its locks in the process.
type NoRemote struct {
	// Cleared is how the cache hears of its own Clear, as it would from the log.
	Cleared func()

	mu    sync.Mutex               // guards locks
	locks map[string]chan struct{} // each is closed when its key is unlocked
}

var _ Remote = new(NoRemote)

//revive:disable:exported // The methods are those of Remote.

func (*NoRemote) Readable() bool { return false }

func (*NoRemote) Lookup(_ context.Context, _ *Budget, keys []string) []Reply {
	return make([]Reply, len(keys))
}

func (*NoRemote) Claim(_ context.Context, _ *Budget, claims []Claim, _ time.Duration) []Reply {
	return make([]Reply, len(claims))
}

func (*NoRemote) Hold([]Grant, time.Duration) func() { return func() {} }

func (*NoRemote) Commit(_ *Budget, fills []Fill) []FillOutcome {
	return make([]FillOutcome, len(fills))
}

func (*NoRemote) Set(context.Context, string, *Value) error { return nil }

func (*NoRemote) Delete(context.Context, record.Mark, ...string) error { return nil }

func (n *NoRemote) Clear(context.Context) error {
	n.Cleared()
	return nil
}

func (*NoRemote) SweepDisowned() {}

func (n *NoRemote) Lock(ctx context.Context, key string, _ func()) (func(), error) {
	ours := make(chan struct{})
	for {
		unlocked := n.tryLock(key, ours)
		if unlocked == ours {
			return func() {
				n.mu.Lock()
				defer n.mu.Unlock()
				delete(n.locks, key)
				close(ours)
			}, nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryLock returns the channel of whoever holds the lock afterwards.
func (n *NoRemote) tryLock(key string, ours chan struct{}) chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.locks == nil {
		n.locks = map[string]chan struct{}{}
	}
	if n.locks[key] == nil {
		n.locks[key] = ours
	}
	return n.locks[key]
}

func (*NoRemote) ShareHot([]HotKey) error { return nil }

func (*NoRemote) FleetHot(context.Context) ([]HotKey, error) { return nil, nil }

func (*NoRemote) FirstToShed(*Budget, []string, time.Duration) bool { return true }
