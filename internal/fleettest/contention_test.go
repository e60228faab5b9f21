package fleettest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// hotRow is key 0 in a fleet that reads and writes it without a pause.
type hotRow struct {
	t     *testing.T
	db    *database
	fleet []*instance
	// written is, for each instance, the newest version whose write has returned there.
	written []atomic.Int64
	last    atomic.Pointer[confirmed]
	turn    sync.Mutex // keeps writes from overlapping

	loads, writes, fromRedis atomic.Int64
}

// confirmed is a write that Redis has confirmed, and a token that covers it.
type confirmed struct {
	version int64
	token   string
}

type hotWrite func(in *instance, rng *rand.Rand) error

func deleteHot(in *instance, rng *rand.Rand) error {
	in.db.commit(0, rng.IntN(4) > 0)
	return in.Delete(ctx, 0)
}

func setHot(in *instance, _ *rand.Rand) error   { return in.Set(ctx, 0, in.db.commit(0, true)) }
func retagHot(in *instance, _ *rand.Rand) error { return in.retag(0) }

func clearHot(in *instance, _ *rand.Rand) error {
	in.db.commit(0, true)
	return in.Clear(ctx)
}

func deleteHotVersion(in *instance, _ *rand.Rand) error {
	return in.DeleteVersion(ctx, 0, in.db.commit(0, false).Version)
}

func (h *hotRow) write(rng *rand.Rand, ways []hotWrite) {
	time.Sleep(upTo(rng, 2*time.Millisecond))
	h.turn.Lock()
	defer h.turn.Unlock()
	i := rng.IntN(len(h.fleet))
	err := ways[rng.IntN(len(ways))](h.fleet[i], rng)
	h.writes.Add(1)
	if h.written[i].Store(h.db.version(0)); err == nil {
		h.last.Store(&confirmed{h.db.version(0), h.fleet[i].Group().Token()})
	} else if !errors.Is(err, tiered.ErrPending) {
		h.t.Errorf("instance %d: a write failed: %v", i, err)
	}
}

// read checks one answer against the writes that have returned on its instance, and often against another's token too.
func (h *hotRow) read(i int, rng *rand.Rand) {
	time.Sleep(upTo(rng, 5*time.Millisecond))
	in, oldest := h.fleet[i], int64(0)
	if last := h.last.Load(); last != nil && rng.IntN(2) == 0 && in.Group().WaitFor(ctx, last.token) == nil {
		oldest = last.version
	}
	oldest = max(oldest, h.written[i].Load())
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	if rng.IntN(10) == 0 {
		time.AfterFunc(upTo(rng, 5*time.Millisecond), cancel)
	}
	got := in.LookupMany(reading, span(0, 1+rng.IntN(2)))[0]
	switch {
	case errors.Is(got.Err, tiered.ErrNotFound):
		got.Value.Version = h.db.lastDeletion(0, h.db.version(0))
	case errors.Is(got.Err, errInjected), errors.Is(got.Err, context.Canceled):
		return
	case got.Err != nil:
		h.t.Errorf("instance %d: a read failed: %v", i, got.Err)
		return
	}
	if got.Value.Version < oldest && !h.t.Failed() {
		h.t.Errorf("a write did not win: instance %d read %+v after version %d", i, got, oldest)
	}
	if got.Tier == tiered.TierL2 {
		h.fromRedis.Add(1)
	}
}

// A seed fixes each actor's choices, but not how goroutines and servers interleave.
func TestWritesOfAHotKeyAlwaysWin(t *testing.T) {
	for name, plan := range map[string]struct {
		ways            []hotWrite
		options         []option
		cluster, faults bool
	}{
		"deletes":  {ways: []hotWrite{deleteHot}},
		"tags":     {ways: []hotWrite{retagHot}, options: []option{tagged}},
		"versions": {ways: []hotWrite{deleteHot, deleteHotVersion, setHot}, options: []option{versioned}},
		"cluster":  {ways: []hotWrite{deleteHot, deleteHot, retagHot, clearHot}, options: []option{tagged}, cluster: true},
		"faults":   {ways: []hotWrite{deleteHot, deleteHot, deleteHot, setHot, clearHot}, faults: true},
	} {
		t.Run(name, func(t *testing.T) {
			const instances, loads = 4, 60
			rng := rand.New(rand.NewPCG(*firstSeed, 0))
			fork := func() *rand.Rand { return rand.New(rand.NewPCG(rng.Uint64(), 0)) }
			h := &hotRow{t: t, db: newDatabase(), written: make([]atomic.Int64, instances)}
			var calm atomic.Bool
			h.db.afterRead = func() error {
				switch n := h.loads.Add(1); {
				case calm.Load():
				case plan.faults && n%31 == 0:
					time.Sleep(time.Second)
				case plan.faults && n%17 == 0:
					return errInjected
				default:
					time.Sleep(time.Duration(10+n%4*10) * time.Millisecond)
				}
				return nil
			}
			var server *redistest.Server
			var url string
			if plan.cluster {
				url = redistest.StartCluster(t).URL()
			} else {
				server = redistest.Start(t)
			}
			for range instances {
				if plan.cluster {
					h.fleet = append(h.fleet, join(t, h.db, l2.Config{URL: url}, plan.options...))
				} else {
					h.fleet = append(h.fleet, joinByProxy(t, h.db, server, l2.Config{}, plan.options...))
				}
			}

			var actors sync.WaitGroup
			act := func(step func(*rand.Rand)) {
				rng := fork()
				actors.Go(func() {
					for h.loads.Load() < loads && !t.Failed() || plan.faults && h.writes.Load() < 1000 && !t.Failed() {
						step(rng)
					}
				})
			}
			act(func(rng *rand.Rand) { h.write(rng, plan.ways) })
			for i := range instances * 8 {
				act(func(rng *rand.Rand) { h.read(i%instances, rng) })
			}
			if plan.faults {
				act(func(rng *rand.Rand) {
					time.Sleep(upTo(rng, 300*time.Millisecond))
					if link := h.fleet[rng.IntN(instances)].link; rng.IntN(2) == 0 {
						link.Cut()
					} else {
						server.Client().Del(ctx, "tiercache:#rounds1:rows:0")
					}
				})
			}
			actors.Wait()
			t.Logf("%d writes, %d loads, and %d answers from Redis", h.writes.Load(), h.loads.Load(), h.fromRedis.Load())
			calm.Store(true)
			settle(h.fleet...)
			converge([]int{0}, h.fleet...)
		})
	}
}

// Each load is overruled before it ends, so none is cached. However many instances there are, they share the few that they make.
func TestOverruledLoadsAnswerTheWholeFleet(t *testing.T) {
	common, cluster := documentedACL(t)
	t.Run("single", func(t *testing.T) { wantLoadsShared(t, asUser(redistest.Start(t, userArgs(common)...).URL())) })
	t.Run("cluster", func(t *testing.T) { wantLoadsShared(t, asUser(startCluster(t, userArgs(common, cluster)...).url)) })
}

func wantLoadsShared(t *testing.T, url string) {
	const instances, readsEach = 8, 20
	db := newDatabase()
	writer := join(t, db, l2.Config{URL: url})
	var fleet []*instance
	for range instances {
		fleet = append(fleet, join(t, db, l2.Config{URL: url}))
	}
	db.afterRead = func() error {
		for range 2 {
			time.Sleep(10 * time.Millisecond)
			if err := writer.overwrite(0); err != nil {
				return err
			}
		}
		return nil
	}
	var borrowed atomic.Int64
	var readers sync.WaitGroup
	for _, in := range fleet {
		readers.Go(func() {
			for range readsEach {
				if r, err := in.Lookup(ctx, 0); err != nil {
					t.Error(err)
				} else if r.Tier == tiered.TierL2 {
					borrowed.Add(1)
				}
			}
		})
	}
	readers.Wait()
	if got := borrowed.Load(); got < instances*readsEach/2 {
		t.Errorf("only %d of %d reads were answered by another instance's load", got, instances*readsEach)
	}
}
