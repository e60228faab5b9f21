package fleettest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

var (
	firstSeed = flag.Uint64("seed", 0, "seed of the randomised test's first round; each further round adds one")
	rounds    = flag.Int("rounds", 8, "rounds of the randomised test, each with a fleet and a Redis of its own")
	episodes  = flag.Int("episodes", 10, "episodes in a round, each of faults and then calm")
)

const (
	fleetSize, keyCount = 3, 8
	// Episodes are short and many, because the next write of a key hides what went wrong with the last.
	episodeLength = 250 * time.Millisecond
	roundsAtOnce  = 8
)

// plan is how a round's fleet is set up.
type plan struct {
	logLength, outboxSize int
	versions              bool
	// racing lets Sets of one key overlap. Versions order them only while Redis
	// keeps the entry, so such a round has no Clear and no loss of data.
	racing bool
}

var plans = []plan{
	{},
	{logLength: 4},
	{versions: true, racing: true},
	{logLength: 4, outboxSize: 2, versions: true},
}

// A seed fixes the plan and each actor's choices, but not how goroutines and servers interleave.
func TestRandomFaultsNeverUndoAWrite(t *testing.T) {
	var running sync.WaitGroup
	slots := make(chan struct{}, roundsAtOnce)
	for i := range *rounds {
		seed := *firstSeed + uint64(i)
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { newRound(t, seed).run() })
		})
	}
	running.Wait()
}

type round struct {
	plan
	t      *testing.T
	rng    *rand.Rand
	server *redistest.Server
	db     *database
	fleet  []*instance
	stormy atomic.Bool
	lossy  atomic.Bool // Redis has lost data in this episode, locks included
	// turns keeps to the rule for writers of one key: only deletes may overlap.
	turns   [keyCount]sync.RWMutex
	backups []backup
	history *history
}

type backup struct {
	rdb      []byte
	versions map[int]int64
}

func newRound(t *testing.T, seed uint64) *round {
	r := &round{plan: plans[seed%uint64(len(plans))], t: t, rng: rand.New(rand.NewPCG(seed, 0)), server: redistest.Start(t), db: newDatabase()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("plan %+v; repeat with -run Random -rounds 1 -seed %d -episodes %d", r.plan, seed, *episodes)
		}
	})
	var mu sync.Mutex // guards loads
	loads := r.fork()
	r.db.afterRead = func() error {
		if !r.stormy.Load() {
			return nil
		}
		mu.Lock()
		delay, fails := upTo(loads, 60*time.Millisecond), loads.IntN(20) == 0
		mu.Unlock()
		if time.Sleep(delay); fails {
			return errInjected
		}
		return nil
	}
	for range fleetSize {
		cfg := l2.Config{Timeout: defaultBudget, LogLength: r.logLength, OutboxSize: r.outboxSize}
		r.fleet = append(r.fleet, joinByProxy(t, r.db, r.server, cfg, r.configure))
	}
	return r
}

func (r *round) configure(cfg *tiered.Config[int, row]) {
	cfg.HotKeys = tiered.Off
	if r.versions {
		versioned(cfg)
	}
}

func (r *round) fork() *rand.Rand { return rand.New(rand.NewPCG(r.rng.Uint64(), 0)) }

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

func (r *round) run() {
	for range *episodes {
		r.history = &history{began: time.Now(), agreed: r.versionsNow()}
		noticedBefore := r.storm()
		must(r.t, r.history.check())
		for i, before := range noticedBefore {
			r.fleet[i].await("the loss to be noticed", func(s *tiered.RedisStats) bool { return s.Losses > before })
		}
		r.awaitAgreement(r.fleet...)
		if r.t.Failed() {
			return
		}
	}
	// A newcomer has nothing in L1 to hide an old value in Redis behind.
	r.awaitAgreement(join(r.t, r.db, l2.Config{URL: r.server.URL(), LogLength: r.logLength}, r.configure))
}

func (r *round) versionsNow() map[int]int64 {
	versions := map[int]int64{}
	for key := range keyCount {
		versions[key] = r.db.version(key)
	}
	return versions
}

func (r *round) awaitAgreement(fleet ...*instance) {
	settle(fleet...)
	eventually(r.t, func() error {
		for i, in := range fleet {
			for key := range keyCount {
				if err := in.disagreement(key); err != nil {
					return fmt.Errorf("once calm, instance %d disagrees on %w\n%s", i, err, r.history.about(key))
				}
			}
		}
		return nil
	})
}

// storm runs one episode's traffic and faults. If Redis lost data, it returns each instance's count of losses before that.
func (r *round) storm() (noticedBefore []uint64) {
	restart := r.chooseRestart()
	r.lossy.Store(false)
	var actors sync.WaitGroup
	defer actors.Wait()
	defer r.stormy.Store(false)
	r.stormy.Store(true)
	for i := range r.fleet {
		for _, act := range []func(int, *rand.Rand){r.read, r.read, r.write, r.write, r.disturb} {
			rng := r.fork()
			actors.Go(func() {
				for r.stormy.Load() {
					act(i, rng)
				}
			})
		}
	}
	lead := upTo(r.rng, episodeLength)
	time.Sleep(lead)
	noticedBefore = restart()
	time.Sleep(episodeLength - lead)
	return noticedBefore
}

func (r *round) chooseRestart() func() (noticedBefore []uint64) {
	switch choice := r.rng.IntN(10); {
	case choice == 0:
		return func() []uint64 {
			r.history.noteFault("Redis restarts with its data")
			restartIntact(r.server)
			return nil
		}
	case choice == 1 && !r.racing:
		return func() []uint64 { return r.restore(backup{}) }
	case choice <= 3 && !r.racing:
		r.backups = append(r.backups, backup{r.server.Backup(), r.versionsNow()})
		eventually(r.t, func() error { return r.fleet[0].Delete(ctx, keyCount) }) // so that there is a write to lose
		from := r.backups[r.rng.IntN(len(r.backups))]
		return func() []uint64 { return r.restore(from) }
	}
	return func() []uint64 { return nil }
}

func (r *round) restore(from backup) (noticedBefore []uint64) {
	r.history.noteFault("Redis restarts from %d bytes of backup", len(from.rdb))
	r.lossy.Store(true)
	r.server.Kill()
	for _, in := range r.fleet {
		noticedBefore = append(noticedBefore, in.redis().Losses)
	}
	if from.rdb != nil {
		r.history.rewind = &rewind{r.history.now(), from.versions, noticedBefore}
	}
	r.server.Restore(from.rdb)
	return noticedBefore
}

// restartIntact loses nothing, as Save followed by Restart would under load.
func restartIntact(server *redistest.Server) {
	_ = server.Client().ShutdownSave(ctx).Err() // the reply is the connection's end
	server.Restart()
}

func (r *round) disturb(i int, rng *rand.Rand) {
	link := r.fleet[i].link
	time.Sleep(upTo(rng, 150*time.Millisecond))
	faults := []struct {
		name       string
		begin, end func()
	}{
		{"stalls", link.Stall, link.Resume},
		{"holds replies", link.StallReplies, link.Resume},
		{"holds replies", link.StallReplies, link.Resume},
		{"is slow", func() { link.Delay(30 * time.Millisecond) }, func() { link.Delay(0) }},
		{"stalls and breaks", link.Stall, func() { link.Cut(); link.Resume() }},
		{"is down", func() { link.Refuse(); link.Cut() }, link.Accept},
	}
	fault, lasts := faults[rng.IntN(len(faults))], upTo(rng, 160*time.Millisecond)
	if r.stormy.Load() {
		r.history.noteFault("link %d %s for %v", i, fault.name, lasts)
		fault.begin()
		time.Sleep(lasts)
		fault.end()
	}
}

func (r *round) read(i int, rng *rand.Rand) {
	time.Sleep(upTo(rng, 10*time.Millisecond))
	in, keys := r.fleet[i], rng.Perm(keyCount)[:1+rng.IntN(3)]
	e := event{what: "GetMany", instance: i, losses: in.redis().Losses, start: r.history.now()}
	var rows map[int]row
	var err error
	if len(keys) > 1 {
		rows, err = in.GetMany(ctx, keys)
	} else {
		var value row
		e.what = "Get"
		if value, err = in.Get(ctx, keys[0]); err == nil {
			rows = map[int]row{keys[0]: value}
		} else if errors.Is(err, tiered.ErrNotFound) {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, errInjected) && !errors.Is(err, tiered.ErrOutdated) {
		r.t.Errorf("instance %d: a read failed: %v", i, err)
	}
	for _, key := range keys {
		latest := r.db.version(key)
		switch value, found := rows[key]; {
		case found && (value.Key != key || value.Version > latest):
			r.t.Errorf("instance %d read %+v for key %d, which is at version %d", i, value, key, latest)
		case found:
			e.row, e.err = value, nil
			r.history.add(e)
		case err == nil:
			e.row, e.err = row{key, r.db.lastDeletion(key, latest)}, tiered.ErrNotFound
			r.history.add(e)
		}
	}
}

func (r *round) write(i int, rng *rand.Rand) {
	time.Sleep(upTo(rng, 50*time.Millisecond))
	in, key, choice, lag := r.fleet[i], rng.IntN(keyCount), rng.IntN(100), upTo(rng, 40*time.Millisecond)
	var written []row
	commit := func(key int, exists bool) row {
		written = append(written, r.db.commit(key, exists))
		if r.racing {
			time.Sleep(lag) // lets a later writer overtake this one
		}
		return written[len(written)-1]
	}
	e := event{write: true, instance: i, start: r.history.now()}
	switch {
	case !r.stormy.Load():
		return
	case choice < 15:
		defer r.takeTurn(key)()
		// A lock whose holder was cut off lasts for seconds.
		brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		e.what = "Update"
		_, e.err = in.Update(brief, key, func(context.Context) (row, error) { return commit(key, true), nil })
	case choice < 25 && r.versions:
		defer r.takeTurn(key)()
		e.what, e.err = "DeleteVersion", in.DeleteVersion(ctx, key, commit(key, false).Version)
	case choice < 45 || r.racing:
		defer r.takeTurn(key)()
		e.what, e.err = "Set", in.Set(ctx, key, commit(key, true))
	case choice < 47:
		defer r.shareTurn(key)()
		commit(key, true)
		e.what, e.err = "Clear", in.Clear(ctx)
	default:
		defer r.shareTurn(key)()
		commit(key, choice < 90)
		e.what, e.err = "Delete", in.Delete(ctx, key)
	}
	for _, e.row = range written {
		r.history.add(e)
		explained := e.err == nil || errors.Is(e.err, tiered.ErrPending) ||
			r.racing && errors.Is(e.err, tiered.ErrOutdated) || r.lossy.Load() && errors.Is(e.err, tiered.ErrLockLost)
		if !explained {
			r.t.Errorf("instance %d: %s of %+v: %v", i, e.what, e.row, e.err)
		}
	}
}

func (r *round) takeTurn(key int) (done func()) {
	if r.racing {
		return func() {}
	}
	r.turns[key].Lock()
	return r.turns[key].Unlock
}

func (r *round) shareTurn(key int) (done func()) {
	r.turns[key].RLock()
	return r.turns[key].RUnlock
}
