package pgfeed_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wait"
)

var (
	seed   = flag.Uint64("seed", 0, "of the randomised test (default: a new one)")
	rounds = flag.Int("rounds", 10, "of the randomised test")
)

const randomUsers, randomTeams = 40, 8

// chaos is a fleet whose rows change only by plain SQL.
type chaos struct {
	*fleet
	random    *rand.Rand
	instances [3]atomic.Pointer[instance]
}

// Each round ends in a comparison, because a later change or clear would hide a lost one.
func TestEveryInstanceEndsUpAgreeingWithTheDatabase(t *testing.T) {
	t.Parallel()
	seed := cmp.Or(*seed, rand.Uint64())
	t.Log("-seed", seed)
	c := &chaos{random: rand.New(rand.NewPCG(seed, 0))}
	c.fleet = newFleet(t, pgtest.Start(t), redistest.Start(t), usersTable+published+full)
	c.tables = keysAndTags
	for i := range c.instances {
		c.instances[i].Store(c.start())
	}
	faults := []struct {
		name  string
		begin func() (end func())
	}{
		{"kill the active instance", func() func() { return c.killInstance(c.active()) }},
		{"kill any instance", func() func() { return c.killInstance(c.random.IntN(len(c.instances))) }},
		{"kill the active instance with a full outbox", c.killCutOffInstance},
		{"kill every instance", c.killAll},
		{"kill every feed", c.killFeeds},
		{"lose the slot", c.dropSlot},
		{"kill Redis", func() func() { c.redis.Kill(); return func() { c.redis.Restore(nil) } }},
		{"take Redis back in time", func() func() { saved := c.redis.Backup(); return func() { c.redis.Restore(saved) } }},
		{"freeze Redis", func() func() { c.redis.Freeze(); return c.redis.Thaw }},
		{"crash PostgreSQL", func() func() { return func() { c.postgres.Restart() } }},
	}
	var order []int
	for round := range *rounds {
		if len(order) == 0 {
			order = c.random.Perm(len(faults))
		}
		fault := faults[order[0]]
		order = order[1:]
		t.Logf("round %d: %s", round, fault.name)

		stopReads, stopWrites := c.keep(c.read), c.keep(c.write)
		c.pause()
		end := fault.begin()
		c.pause()
		if c.random.IntN(3) > 0 { // so that the last changes are those made during the fault
			stopWrites()
		}
		end()
		stopWrites()
		stopReads()
		c.compare()
	}
}

func (c *chaos) pause() { time.Sleep(time.Duration(50+c.random.IntN(150)) * time.Millisecond) }

// keep repeats a step on two goroutines. The faults make some steps fail.
func (c *chaos) keep(step func(*rand.Rand)) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var workers sync.WaitGroup
	for range 2 {
		random := rand.New(rand.NewPCG(c.random.Uint64(), 0))
		workers.Go(func() {
			for wait.Sleep(ctx, time.Millisecond) {
				step(random)
			}
		})
	}
	return func() { cancel(); workers.Wait() }
}

func (c *chaos) read(random *rand.Rand) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 100*time.Millisecond)
	defer cancel()
	in := c.instances[random.IntN(len(c.instances))].Load()
	_, _ = in.users.Get(ctx, random.Int64N(randomUsers))
	_, _ = in.teams.Get(ctx, random.Int64N(randomTeams))
	_, _ = in.rosters.Get(ctx, random.Int64N(randomTeams))
}

func (c *chaos) write(random *rand.Rand) {
	id, team, name := random.IntN(randomUsers), random.IntN(randomTeams), fmt.Sprintf("%x", random.Uint32())
	sql := fmt.Sprintf(`INSERT INTO users VALUES (%d, %d, '%s') ON CONFLICT (id) DO UPDATE SET team = excluded.team`, id, team, name)
	switch n := random.IntN(1000); {
	case n == 0:
		sql = `TRUNCATE users`
	case n < 100:
		sql = fmt.Sprintf(`DELETE FROM users WHERE id = %d`, id)
	case n < 200:
		sql = fmt.Sprintf(`UPDATE users SET id = %d WHERE id = %d`, random.IntN(randomUsers), id)
	case n < 300:
		sql = fmt.Sprintf(`UPDATE users SET name = '%s' WHERE id = %d; SAVEPOINT s; DELETE FROM users WHERE id = %[2]d; ROLLBACK TO s`, name, id)
		sql = "BEGIN; " + sql + "; COMMIT"
	case n < 500:
		sql = fmt.Sprintf(`UPDATE users SET name = '%s' WHERE id = %d`, name, id)
	}
	_, _ = c.pool.Exec(c.t.Context(), sql)
}

func (c *chaos) active() (index int) {
	eventually(c.t, func() error {
		for index = range c.instances {
			if c.instances[index].Load().feed.Stats().Active {
				return nil
			}
		}
		return errors.New("no instance is active")
	})
	return index
}

func (c *chaos) killInstance(i int) (restart func()) {
	c.instances[i].Load().kill()
	return func() { c.instances[i].Store(c.start()) }
}

func (c *chaos) killCutOffInstance() func() {
	i := c.active()
	c.instances[i].Load().cutOffFromRedis()
	return func() { c.killInstance(i)() }
}

func (c *chaos) killAll() func() {
	var restarts []func()
	for i := range c.instances {
		restarts = append(restarts, c.killInstance(i))
	}
	return func() {
		for _, restart := range restarts {
			restart()
		}
	}
}

func (c *chaos) killFeeds() func() {
	c.active()
	for i := range c.instances {
		in := c.instances[i].Load()
		in.toPostgres.Refuse()
		in.toPostgres.Cut()
		in.feed.Close()
	}
	return func() {
		for i := range c.instances {
			in := c.instances[i].Load()
			in.toPostgres.Accept()
			in.startFeed(in.config())
		}
	}
}

func (c *chaos) dropSlot() func() {
	restart := c.killFeeds()
	return func() {
		c.awaitSlot("NOT active")
		c.db.Exec(`SELECT pg_drop_replication_slot(current_database())`)
		restart()
	}
}

// compare waits for agreement. Nothing expires, so only the feed can bring it about.
func (c *chaos) compare() {
	c.pool.Reset() // of connections that a crash has broken
	c.awaitSlot(c.confirmedUpToNow())
	for key := range int64(randomUsers) {
		user, team := textOf(c.userName(c.t.Context(), key)), textOf(c.teamNames(c.t.Context(), key%randomTeams))
		for i := range c.instances {
			in := c.instances[i].Load()
			in.await(in.users, key, user)
			in.await(in.teams, key%randomTeams, team)
			in.await(in.rosters, key%randomTeams, team)
		}
	}
}
