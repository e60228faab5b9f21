package fleettest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

var (
	firstSeed = flag.Uint64("seed", 0, "seed of the randomised test's first round; each further round adds one")
	rounds    = flag.Int("rounds", len(plans), "rounds of the randomised test, each with a fleet and a Redis of its own")
	episodes  = flag.Int("episodes", 10, "episodes in a round, each of faults and then calm")
)

const (
	fleetSize = 3
	// The next write of a key hides what went wrong with the last. So episodes are short and many,
	// and all keys but the first hotKeys are written at most once in each.
	hotKeys, keyCount = 8, 72
	episodeLength     = 250 * time.Millisecond
	roundsAtOnce      = 9
)

// plan is how a round's fleet is set up.
type plan struct {
	logLength, outboxSize   int
	versions, tags, cluster bool
	departure               departure
	// derived gives each instance two more caches, each built on the one before it, and transactions has a third of the writes use Write.
	derived, transactions bool
	replica               replicaUse
	// racing lets Sets of one key overlap. Versions order them only while Redis
	// keeps the entry, so such a round has no Clear and no loss of data.
	racing bool
	// contended gives key 0 all the writes of hot keys, and most reads, so that the fleet loads it in rounds.
	contended bool
}

// replicaUse is whether loads read a replica that lags.
type replicaUse int

const (
	noReplica replicaUse = iota
	replicaAlways
	replicaUnlessWritten
)

// They are short, so that a write settles within an episode.
const replicaLag, settleTime = 40 * time.Millisecond, 50 * time.Millisecond

var plans = []plan{
	{departure: dies},
	{logLength: 4},
	{versions: true, racing: true},
	{logLength: 4, outboxSize: 2, versions: true},
	{tags: true, versions: true, departure: closes},
	{tags: true, logLength: 40, outboxSize: 2},
	{cluster: true},
	{cluster: true, tags: true, versions: true},
	{tags: true, logLength: 4}, // gaps, and no overflow of the outbox to make up for them
	{contended: true},
	{contended: true, cluster: true, tags: true, versions: true},
	{derived: true, transactions: true, departure: diesInWrite},
	{derived: true, transactions: true, tags: true, versions: true, departure: diesInOutage},
	{derived: true, tags: true, logLength: 4, outboxSize: 2, departure: isCutOff},
	{derived: true, transactions: true, cluster: true, tags: true},
	{derived: true, contended: true, departure: allStop},
	{derived: true, transactions: true, tags: true, replica: replicaAlways},
	{derived: true, replica: replicaUnlessWritten},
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
	redis  faultyRedis
	db     *database
	fleet  []*instance
	links  [][]*faultproxy.Proxy // each instance's, one for each server
	levels sync.Map              // of each instance, its caches from the innermost on
	stormy atomic.Bool
	lossy  atomic.Bool // Redis has lost data in this episode, locks included
	// sweeping lets this episode have Clears and shared tags, which hide what went wrong with other keys' writes.
	sweeping  bool
	departing bool // the departure is in this episode
	// turns keeps to the rule for writers of one key: only deletes may overlap.
	turns     [keyCount]sync.RWMutex
	quietKeys atomic.Int64 // how many of the keys that are not hot have been taken in this episode
	history   *history
}

func newRound(t *testing.T, seed uint64) *round {
	r := &round{plan: plans[seed%uint64(len(plans))], t: t, rng: rand.New(rand.NewPCG(seed, 0)), db: newDatabase()}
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
	r.db.lag = func(ctx context.Context) time.Duration {
		if r.replica == noReplica || r.replica == replicaUnlessWritten && tiered.RecentlyWritten(ctx) {
			return 0
		}
		return replicaLag
	}
	if r.cluster {
		r.redis = &faultyCluster{round: r, Cluster: startManualCluster(t)}
	} else {
		r.redis = newFaultyServer(r)
	}
	for range fleetSize {
		cfg, links := r.redis.connect()
		cfg.Timeout, cfg.LogLength, cfg.OutboxSize = defaultTimeout, r.logLength, r.outboxSize
		r.fleet, r.links = append(r.fleet, r.join(cfg)), append(r.links, links)
	}
	return r
}

func (r *round) join(cfg l2.Config) *instance {
	in := join(r.t, r.db, cfg, r.configure)
	levels := []*instance{in}
	if r.derived {
		copies := in.derive("copies")
		levels = append(levels, copies, copies.deriveBy("pairs", func(ctx context.Context, key int) (row, error) {
			rows, err := copies.GetMany(ctx, []int{key, key ^ 1})
			if _, found := rows[key]; !found && err == nil {
				err = tiered.ErrNotFound
			}
			return rows[key], err
		}))
	}
	r.levels.Store(in, levels)
	return in
}

func (r *round) levelsOf(in *instance) []*instance {
	levels, _ := r.levels.Load(in)
	return levels.([]*instance)
}

func (r *round) configure(cfg *tiered.Config[int, row]) {
	cfg.HotKeys = tiered.Off
	if r.replica != noReplica {
		cfg.Settle = settleTime
	}
	if r.replica == replicaUnlessWritten {
		cfg.MaxEntries = 2 // so that instances load keys whose writes they have yet to hear of
	}
	if r.versions {
		versioned(cfg)
	}
	if r.tags {
		tagged(cfg)
	}
}

func (r *round) fork() *rand.Rand { return rand.New(rand.NewPCG(r.rng.Uint64(), 0)) }

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

func (r *round) run() {
	r.history = new(history)
	r.awaitAgreement(r.fleet...)
	count := *episodes
	if r.cluster {
		count = (count + 2) / 3 // a failover takes that much longer
	}
	for left := count; left > 0 && !r.t.Failed(); left-- {
		r.history = &history{began: time.Now(), agreed: r.versionsNow()}
		if r.quietKeys.Store(0); r.replica == replicaAlways {
			r.history.settling = replicaLag + settleTime + settleTime/20
		}
		r.sweeping, r.departing = left%2 == 0, left == 1 && r.departure != stays
		r.storm(r.redis.prepare(r.departing))
		must(r.t, r.history.check())
		if r.departing {
			r.redis.(*faultyServer).dismiss()
		}
		if r.redis.calm(); r.replica != noReplica {
			time.Sleep(replicaLag)
		}
		r.awaitAgreement(r.fleet...)

		// A newcomer has nothing in L1 to hide an old value in Redis behind.
		newcomer := r.join(l2.Config{URL: r.redis.URL(), LogLength: r.logLength})
		r.awaitAgreement(newcomer)
		must(r.t, newcomer.Group().Close())
		r.awaitAgreement(r.fleet...)
	}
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
		for i, member := range fleet {
			// The outermost comes first, so that reading an inner one cannot have put it right.
			for _, in := range slices.Backward(r.levelsOf(member)) {
				if in.disagreement(span(0, keyCount)...) == nil {
					continue
				}
				for key := range keyCount {
					if err := in.disagreement(key); err != nil {
						return fmt.Errorf("once calm, %s of instance %d disagrees on %w\n%s\n%s", in.Name(), i, err, r.history.about(key), in.log)
					}
				}
			}
		}
		return nil
	})
}

// storm runs one episode's traffic and its links' faults, and at some time during them Redis's.
func (r *round) storm(fault func()) {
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
	fault()
	time.Sleep(episodeLength - lead)
}

func (r *round) read(i int, rng *rand.Rand) {
	time.Sleep(upTo(rng, 10*time.Millisecond))
	in, keys := r.fleet[i], rng.Perm(hotKeys)[:1+rng.IntN(3)]
	if r.contended && !slices.Contains(keys, 0) {
		keys[0] = 0
	}
	switch choice, back := rng.IntN(10), rng.IntN(8); {
	case choice == 0: // which must cost no other read anything
		if value, err := in.Get(ctx, badKey); err == nil {
			r.t.Errorf("instance %d read %+v for a row that cannot be loaded", i, value)
		}
		return
	case choice <= 3:
		keys[0] = max(hotKeys, min(hotKeys+int(r.quietKeys.Load()), keyCount-1)-back)
	}
	levels := r.levelsOf(in)
	in = levels[rng.IntN(len(levels))]
	e := event{what: "GetMany of " + in.Name(), instance: i, losses: in.noticed(), start: r.history.now()}
	var rows map[int]row
	var err error
	if len(keys) > 1 && r.replica != replicaAlways {
		rows, err = in.GetMany(ctx, keys)
	} else {
		var got tiered.Result[row]
		if keys, e.what = keys[:1], "Get of "+in.Name(); r.replica == replicaAlways {
			got, err = in.Lookup(ctx, keys[0])
		} else {
			got.Value, err = in.Get(ctx, keys[0])
		}
		if e.hit = got.Tier == tiered.TierL1 && !got.Stale; err == nil {
			rows = map[int]row{keys[0]: got.Value}
		} else if errors.Is(err, tiered.ErrNotFound) {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, errInjected) && !errors.Is(err, tiered.ErrOutdated) && !r.closedOnPurpose(i, err) {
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
	in, key, choice, lag := r.fleet[i], rng.IntN(hotKeys), rng.IntN(100), upTo(rng, 40*time.Millisecond)
	byTag, inTransaction := rng.IntN(2) == 0 && r.tags, rng.IntN(3) == 0 && r.transactions
	if r.contended {
		key = 0
	}
	if rng.IntN(2) == 0 {
		if quiet := hotKeys + int(r.quietKeys.Add(1)) - 1; quiet < orphanKey {
			key = quiet
		}
	}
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
	case inTransaction:
		defer r.takeTurn(key)()
		e.what, e.err = "Write", in.Group().Write(ctx, func(ctx context.Context) error {
			err := r.announce(ctx, in, key, byTag, choice%2 == 0)
			if time.Sleep(lag); choice < 85 { // or else it is rolled back
				commit(key, byTag || choice < 75)
			}
			return err
		})
	case byTag:
		defer r.takeTurn(key)()
		e.what = "Invalidate"
		tag := rowTag(key)
		if choice >= 90 && r.sweeping {
			tag = parityTag(key)
		}
		commit(key, true)
		e.err = in.Group().Invalidate(ctx, tag)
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
	case choice < 46 && key < hotKeys && r.sweeping:
		defer r.shareTurn(key)()
		commit(key, true)
		e.what, e.err = "Clear", in.Clear(ctx)
	case choice < 48:
		defer r.shareTurn(key)()
		commit(key, true)
		brief, cancel := context.WithTimeout(ctx, lag/4)
		defer cancel()
		e.what, e.err = "a burst of Deletes", in.Delete(brief, slices.Concat(span(1000, 1600), []int{key})...)
	default:
		defer r.shareTurn(key)()
		commit(key, choice < 90)
		e.what, e.err = "Delete", in.Delete(ctx, key)
	}
	for _, e.row = range written {
		r.history.add(e)
		explained := e.err == nil || errors.Is(e.err, tiered.ErrPending) || r.closedOnPurpose(i, e.err) ||
			r.racing && errors.Is(e.err, tiered.ErrOutdated) || r.lossy.Load() && errors.Is(e.err, tiered.ErrLockLost)
		if !explained {
			r.t.Errorf("instance %d: %s of %+v: %v", i, e.what, e.row, e.err)
		}
	}
}

// announce names a key inside a Write. A Set there must store nothing, so its row is one that the database never has.
func (r *round) announce(ctx context.Context, in *instance, key int, byTag, bySet bool) error {
	switch {
	case byTag:
		return in.Group().Invalidate(ctx, rowTag(key))
	case bySet:
		return in.Set(ctx, key, row{key, math.MaxInt32})
	}
	return in.Delete(ctx, key)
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
