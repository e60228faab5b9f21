package fleettest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	catalogKey   = "tiercache:#{tiercache}:caches1"
	rosterKey    = "tiercache:#{tiercache}:roster1"
	shapeWarning = "disagree on the shape of"
)

type (
	tenantKey struct {
		Tenant string
		ID     int
	}
	orgKey struct {
		Org string
		ID  int
	}
	idKey     struct{ ID int }
	narrowKey struct{ ID int32 }
)

// build is one version of a program. It starts an instance whose cache "users" has keys of its own type.
type build func(t *testing.T, db *database, cfg l2.Config) *user

var (
	byTenant = keyedBy(func(id int) tenantKey { return tenantKey{"acme", id} })
	byOrg    = keyedBy(func(id int) orgKey { return orgKey{"acme", id} })
	byID     = keyedBy(func(id int) idKey { return idKey{id} })
	byInt    = keyedBy(func(id int) int { return id })
	byString = keyedBy(func(id int) string { return fmt.Sprint("user:", id) })
)

// user is an instance with the cache "users" beside its "rows". Its functions take the id of a row.
type user struct {
	*instance
	lookup func(id int) tiered.Result[row]
	writes map[string]func(id int) error
}

// keyedBy's builds can load the rows 0 to 9.
func keyedBy[K comparable](keyOf func(id int) K) build {
	ids := map[K]int{}
	for id := range 10 {
		ids[keyOf(id)] = id
	}
	return func(t *testing.T, db *database, cfg l2.Config) *user {
		t.Helper()
		in := join(t, db, cfg)
		users, err := tiered.New(in.Group(), tiered.Config[K, row]{
			Name: "users", TTL: ttl, Load: func(ctx context.Context, key K) (row, error) { return db.load(ctx, ids[key]) },
		})
		must(t, err)
		return &user{in, func(id int) tiered.Result[row] { return users.LookupMany(ctx, []K{keyOf(id)})[0] }, map[string]func(int) error{
			"Set":    func(id int) error { return users.Set(ctx, keyOf(id), db.commit(id, true)) },
			"Delete": func(id int) error { db.commit(id, true); return users.Delete(ctx, keyOf(id)) },
			"Update": func(id int) error {
				_, err := users.Update(ctx, keyOf(id), func(context.Context) (row, error) { return db.commit(id, true), nil })
				return err
			},
		}}
	}
}

func (u *user) delete(id int) error { return u.writes["Delete"](id) }

// beat waits for a heartbeat of each instance, twice over, so that each has seen what the others' did.
func beat(fleet ...*user) {
	for range 2 {
		for _, u := range fleet {
			must(u.t, u.Group().LiftLevel(ctx))
		}
	}
}

// hold has a row put in both tiers.
func (u *user) hold(id int) {
	u.t.Helper()
	beat(u)
	eventually(u.t, func() error { return u.differs(id, tiered.TierL1) })
}

func (u *user) differs(id int, tiers ...tiered.Tier) error {
	want, _ := u.db.current(id)
	if got := u.lookup(id); got.Err != nil || got.Value != want || len(tiers) > 0 && got.Tier != tiers[0] {
		return fmt.Errorf("user %d: got %+v, want %+v %v", id, got, want, tiers)
	}
	return nil
}

func (u *user) awaitCurrent(id int) {
	u.t.Helper()
	eventually(u.t, func() error { return u.differs(id) })
}

// wantCurrentAfter requires the row at once, when the instance has heard the writer's writes.
func (u *user) wantCurrentAfter(writer *user, id int) {
	u.t.Helper()
	must(u.t, u.Group().WaitFor(ctx, writer.Group().Token()))
	must(u.t, u.differs(id))
}

// clears counts the log's Clears.
func clears(client redis.Cmdable) (n int) {
	for _, entry := range client.XRange(ctx, logKey, "-", "+").Val() {
		if message, _ := entry.Values["1"].(string); strings.HasPrefix(message, "c ") {
			n++
		}
	}
	return n
}

// wantNoMoreClears requires that a write leaves the cache's other rows alone.
func wantNoMoreClears(client redis.Cmdable, u *user) {
	u.t.Helper()
	u.hold(2)
	before := clears(client)
	must(u.t, u.delete(1))
	beat(u)
	if got := clears(client) - before; got != 0 {
		u.t.Errorf("a write led to %d Clears", got)
	}
	must(u.t, u.differs(2, tiered.TierL1))
}

// endDisputesIn has time pass until the disagreements have this long left.
func endDisputesIn(t *testing.T, client redis.Cmdable, left time.Duration) {
	t.Helper()
	deadline := " " + strconv.FormatInt(time.Now().Add(left).UnixMilli(), 10)
	must(t, client.Eval(ctx, `redis.call('HSET', KEYS[1], 'disputes1',
		(string.gsub(redis.call('HGET', KEYS[1], 'disputes1') or '', ' %d%d%d%d%d%d%d%d%d%d%d%d%d', ARGV[1]))) return 1`,
		[]string{stateKey}, deadline).Err())
}

func TestWritesReachInstancesWhoseKeysHaveAnotherShape(t *testing.T) {
	t.Parallel()
	for name, builds := range map[string][2]build{
		"field renamed": {byTenant, byOrg}, "field added or removed": {byID, byTenant},
		"string and struct": {byString, byID}, "string and integer": {byString, byInt}, "integer and struct": {byInt, byID},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			common, _ := documentedACL(t)
			server, db := redistest.Start(t, userArgs(common)...), newDatabase()
			cfg := l2.Config{URL: asUser(server.URL())}
			wantWritesToCross(builds[0](t, db, cfg), builds[1](t, db, cfg))
			wantLogReadableByTheRelease(t, server.Client())
		})
	}
	t.Run("on Cluster", func(t *testing.T) {
		t.Parallel()
		cfg, db := l2.Config{URL: startCluster(t).url}, newDatabase()
		wantWritesToCross(byTenant(t, db, cfg), byOrg(t, db, cfg))
	})
}

func wantWritesToCross(a, b *user) {
	a.t.Helper()
	a.wantCurrent(100)
	for writer, reader := range map[*user]*user{a: b, b: a} {
		for _, write := range writer.writes {
			reader.hold(1)
			must(a.t, write(1))
			reader.wantCurrentAfter(writer, 1)
			must(a.t, writer.differs(1))
		}
	}
	a.wantFrom(tiered.TierL1, 100) // of another cache
	for _, u := range []*user{a, b} {
		u.wantLogged(shapeWarning)
		if lines := strings.Count(u.log.String(), shapeWarning); lines != 1 {
			a.t.Errorf("the disagreement was logged %d times", lines)
		}
	}
}

func TestShapesThatSpellKeysAlikeClearNothing(t *testing.T) {
	t.Parallel()
	for name, builds := range map[string][2]build{
		"the same": {byTenant, byTenant},
		"integers": {keyedBy(func(id int) uint16 { return uint16(id) }), byInt},
		"fields":   {keyedBy(func(id int) narrowKey { return narrowKey{int32(id)} }), byID},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			a, b := builds[0](t, db, l2.Config{URL: server.URL()}), builds[1](t, db, l2.Config{URL: server.URL()})
			b.hold(1)
			must(t, a.delete(1))
			b.wantCurrentAfter(a, 1)
			beat(a, b)
			if got := clears(server.Client()); got != 0 {
				t.Errorf("the log has %d Clears", got)
			}
		})
	}
}

func TestFieldNamedLikeAnIntegerTypeIsNotTakenForOne(t *testing.T) {
	t.Parallel()
	type before struct{ int32 int }
	type after struct{ int64 int }
	cfg, db := l2.Config{URL: redistest.Start(t).URL()}, newDatabase()
	wantWritesToCross(keyedBy(func(id int) before { return before{id} })(t, db, cfg), keyedBy(func(id int) after { return after{id} })(t, db, cfg))
}

func TestClearingStopsOnceTheOtherShapeHasLeft(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	cfg := l2.Config{URL: server.URL()}
	old, a, b := byTenant(t, db, cfg), byOrg(t, db, cfg), byOrg(t, db, cfg)
	withoutTheCache := &user{instance: join(t, db, cfg)}
	must(t, a.delete(1))
	old.hold(1) // after the last write
	must(t, old.Group().Close())
	beat(a, b, withoutTheCache)
	wantNoMoreClears(server.Client(), a)

	// A rollback, after all have stopped, to an instance that does not check what was declared.
	for _, u := range []*user{a, b, withoutTheCache} {
		must(t, u.Group().Close())
	}
	must(t, server.Client().Del(ctx, catalogKey).Err())
	must(t, byTenant(t, db, cfg).differs(1))
}

func TestShapesThatNeverRunTogetherFindNoOldRow(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	for deploys, deploy := range []build{byTenant, byOrg, byTenant, byOrg} {
		u := deploy(t, db, l2.Config{URL: server.URL()})
		must(t, u.differs(1))
		must(t, u.delete(1))
		u.hold(1)
		must(t, u.Group().Close())
		if got := clears(server.Client()); got != deploys {
			t.Fatalf("%d changes of shape led to %d Clears", deploys, got)
		}
	}
}

func TestInstanceThatWasCutOffAgreesWithAnotherShape(t *testing.T) {
	t.Parallel()
	for name, lapsed := range map[string]bool{"for a moment": false, "until the deploy seemed over": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			link := proxyTo(t, server)
			old := byTenant(t, db, l2.Config{URL: "redis://" + link.Addr(), LogLength: 3})
			next := byOrg(t, db, l2.Config{URL: server.URL(), LogLength: 3})
			old.link = link
			old.hold(1)
			old.disconnect()
			if lapsed {
				endDisputesIn(t, server.Client(), -time.Second)
				beat(next)
			}
			must(t, next.delete(1))
			for key := range 5 { // which leaves a gap
				must(t, next.overwrite(100+key))
			}
			next.hold(2)
			wantError(t, old.delete(2), tiered.ErrPending)

			link.Accept()
			settle(old.instance)
			must(t, old.differs(1))
			next.awaitCurrent(2)
		})
	}
}

func TestWritesOnManyInstancesClearAtMostOnceEach(t *testing.T) {
	t.Parallel()
	const writesEach = 20
	server, db := redistest.Start(t), newDatabase()
	var fleet []*user
	for _, deploy := range []build{byTenant, byTenant, byTenant, byOrg, byOrg, byOrg} {
		fleet = append(fleet, deploy(t, db, l2.Config{URL: server.URL()}))
	}
	beat(fleet...)
	before := clears(server.Client())
	var writers sync.WaitGroup
	for id, u := range fleet {
		writers.Go(func() {
			for range writesEach {
				u.lookup((id + 3) % len(fleet))
				if err := u.delete(id); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	beat(fleet...)
	for id, u := range fleet {
		must(t, u.differs((id+3)%len(fleet)))
	}
	if got, writes := clears(server.Client())-before, writesEach*len(fleet); got == 0 || got > writes {
		t.Errorf("%d writes led to %d Clears", writes, got)
	}
}

// unawareMember plays an instance that declares its shape only now and then, and clears for nobody.
type unawareMember struct {
	t      testing.TB
	db     *database
	client redis.Cmdable
}

const unawareName = "UNAWARE"

func joinUnaware(t *testing.T, db *database, client redis.Cmdable) unawareMember {
	m := unawareMember{t, db, client}
	m.announce("w")
	must(t, client.HSet(ctx, rosterKey, unawareName, time.Now().Add(time.Minute).UnixMilli()).Err())
	must(t, client.HSet(ctx, catalogKey, "users", "0 ID=int64,Tenant=string").Err())
	return m
}

func (m unawareMember) announce(message string) {
	must(m.t, m.client.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", message}}).Err())
}

func (m unawareMember) delete(id int) {
	m.db.commit(id, true)
	m.announce(fmt.Sprintf("k %s users ID=%d,Tenant=acme", unawareName, id))
}

func TestMemberThatOnlyDeclaresItsShapeIsHeard(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	client, cfg := server.Client(), l2.Config{URL: server.URL()}
	a, b := byOrg(t, db, cfg), byOrg(t, db, cfg)
	a.hold(1)
	old := joinUnaware(t, db, client)
	old.delete(1) // before anyone has seen its shape
	a.awaitCurrent(1)

	beat(a, b)
	b.hold(1)
	before := clears(client)
	old.delete(1)
	b.awaitCurrent(1)
	must(t, a.delete(2))
	must(t, a.overwrite(100)) // of another cache
	beat(a, b)
	if got := clears(client) - before; got != 2 {
		t.Errorf("a write by each side led to %d Clears", got)
	}

	// Its write is buried under others, or trimmed, by the time that anyone looks.
	for _, trim := range []bool{false, true} {
		a.hold(1)
		db.commit(1, true)
		_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			batch := unawareMember{t, db, tx}
			for i := range 3000 {
				if batch.announce("k " + unawareName + " rows 100"); i == 1500 {
					batch.announce("k " + unawareName + " users ID=1,Tenant=acme")
				}
			}
			if trim {
				tx.XTrimMaxLen(ctx, logKey, 10)
			}
			return nil
		})
		must(t, err)
		a.awaitCurrent(1)
	}

	// It may stay, and no longer have the cache.
	endDisputesIn(t, client, -time.Second)
	wantNoMoreClears(client, a)
}

// slowDeclarations is a go-redis hook that lets a read overtake a declaration of "users", unless something waits for that.
type slowDeclarations struct{ callCounter }

func (*slowDeclarations) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if slices.Contains(cmd.Args(), "users") {
			time.Sleep(50 * time.Millisecond)
		}
		return next(ctx, cmd)
	}
}

func TestFirstReadFindsNoRowThatAnotherShapeHasDeleted(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	first := byOrg(t, db, l2.Config{URL: server.URL()})
	first.hold(1)
	must(t, first.Group().Close())
	joinUnaware(t, db, server.Client()).delete(1)

	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(new(slowDeclarations))
	must(t, byOrg(t, db, l2.Config{Client: client}).differs(1))
}

func TestInvalidatorReachesBothShapes(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	old := byTenant(t, db, l2.Config{URL: server.URL()})
	early := startJob(t, db, server)
	must(t, early.CheckKey(ctx, "users", "ID=1,Tenant=acme"))
	next, late := byOrg(t, db, l2.Config{URL: server.URL()}), startJob(t, db, server)
	write := func(j job, text string, readers ...*user) {
		t.Helper()
		for _, u := range readers {
			u.hold(1)
		}
		db.commit(1, true)
		must(t, j.Delete(ctx, "users", text))
		for _, u := range readers {
			u.awaitCurrent(1)
		}
	}
	write(early, "ID=1,Tenant=acme", old, next)
	write(late, "ID=1,Tenant=acme", old, next)
	write(late, "ID=1,Org=acme", old, next)

	// An invalidator goes by the shape that it has read for a while yet.
	must(t, old.Group().Close())
	beat(next)
	write(early, "ID=1,Tenant=acme", next)

	endDisputesIn(t, server.Client(), 5*time.Second)
	wantError(t, startJob(t, db, server).Delete(ctx, "users", "ID=1,Tenant=acme"), tiered.ErrInvalidKey)
	endDisputesIn(t, server.Client(), -time.Second)
	wantNoMoreClears(server.Client(), next)
}

func TestInvalidatorsOutboxOutlastsADeploy(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	old, j := byInt(t, db, l2.Config{URL: server.URL()}), startJob(t, db, server)
	must(t, j.CheckKey(ctx, "users", "1"))
	j.vanish()
	must(t, old.Group().Close())
	next := byString(t, db, l2.Config{URL: server.URL()})
	endDisputesIn(t, server.Client(), -time.Second)
	next.hold(1)

	db.commit(1, true)
	wantError(t, j.Delete(ctx, "users", "1"), tiered.ErrPending)
	j.link.Accept()
	next.awaitCurrent(1)
	if got := server.Client().HGet(ctx, catalogKey, "users").Val(); got != "0 string" {
		t.Errorf("the cache is declared as %q", got)
	}
}
