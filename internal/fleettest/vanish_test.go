package fleettest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	vanishedCause, unsentCause, restartedCause = "did not come back after an outage", "could not send its writes", "while no instance was running"
	// longOutage counts as an outage even if the instances get only half of their time.
	longOutage = 2 * time.Second
)

// outages are the ways in which a single Redis is away and loses nothing.
var outages = map[string]struct{ begin, end func(*redistest.Server) }{
	"restarted": {func(s *redistest.Server) { s.Save(); s.Kill() }, (*redistest.Server).Restart},
	"frozen":    {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
}

// markRunning makes a heartbeat, so that on a busy machine too the instances count as running now.
func markRunning(fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		must(in.t, in.Group().LiftLevel(ctx))
	}
}

// awaitAwaited waits until the list of instances that may have unsent writes contains text, or is empty if that is.
func awaitAwaited(t *testing.T, server *redistest.Server, text string) {
	t.Helper()
	eventually(t, func() error {
		got, err := server.Client().HMGet(ctx, stateKey, "awaited1").Result()
		if err != nil {
			return err
		}
		if list, _ := got[0].(string); !strings.Contains(list, text) || text == "" && list != "" {
			return fmt.Errorf("the awaited instances are %q, want %q", list, text)
		}
		return nil
	})
}

// joinKillable is join with a client of the instance's own. Closing that stands in for a kill.
func joinKillable(t *testing.T, db *database, client redis.UniversalClient) (in *instance, kill func()) {
	t.Helper()
	kill = func() { _ = client.Close() }
	t.Cleanup(kill)
	return join(t, db, l2.Config{Client: client}, versioned), kill
}

func TestInstanceThatVanishesDuringAnOutageIsALoss(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		for _, how := range []string{"killed", "closed", "invalidator"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				server, a, b := pair(t, l2.Config{})
				write, vanish := a.overwrite, a.link.Close
				switch how {
				case "closed":
					vanish = func() { wantError(t, a.Group().Close(), tiered.ErrPending) }
				case "invalidator":
					j := startJob(t, a.db, server)
					must(t, j.overwrite(20))
					write, vanish = func(keys ...int) error { return j.overwrite(keys[0]) }, j.link.Close
				}
				markRunning(a, b)
				outage.begin(server)
				a.link.Refuse() // or the write could lie in a frozen server's socket, and be carried out later
				a.link.Cut()
				b.awaitDown()
				wantError(t, write(1), tiered.ErrPending)
				vanish()
				time.Sleep(longOutage)
				outage.end(server)
				if how == "invalidator" {
					a.link.Accept()
				}
				wantNewEpoch(vanishedCause, b)
				b.wantCurrent(1)
				join(t, b.db, l2.Config{URL: server.URL()}).wantCurrent(1)
			})
		}
	}
}

func TestFleetThatDiesDuringAnOutageIsALoss(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			outage.begin(server)
			a.link.Close()
			b.link.Close()
			wantError(t, a.overwrite(1), tiered.ErrPending)
			next := start(t, a.db, l2.Config{URL: server.URL()})
			next.wantLogged("Redis is unavailable")
			time.Sleep(longOutage)
			outage.end(server)
			next.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
			next.wantCurrent(1)
			wantNewEpoch(vanishedCause, next)
			join(t, a.db, l2.Config{URL: server.URL()}).wantCurrent(1)
		})
	}
}

func TestInstanceThatVanishesDuringAFailoverIsALoss(t *testing.T) {
	t.Parallel()
	for name, deploy := range map[string]func(t *testing.T) (url string, client redis.UniversalClient, old *redistest.Server, failOver func()){
		"sentinel": func(t *testing.T) (string, redis.UniversalClient, *redistest.Server, func()) {
			set := redistest.StartSentinel(t)
			old, client := set.Master(), redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: set.Addrs()})
			return set.URL(), client, old, func() { set.WaitForPromotion(old) }
		},
		"cluster": func(t *testing.T) (string, redis.UniversalClient, *redistest.Server, func()) {
			cluster := startManualCluster(t)
			old, client := cluster.MasterOf(logKey), redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
			return asUser(cluster.URL()), client, old, func() { cluster.TakeOver(old) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, client, old, failOver := deploy(t)
			db := newDatabase()
			a, kill := joinKillable(t, db, client)
			b := join(t, db, l2.Config{URL: url}, versioned)
			converge([]int{1}, a, b)
			markRunning(a, b)
			old.WaitForReplica()
			old.Kill()
			kill()
			wantError(t, a.overwrite(1), tiered.ErrPending)
			failOver()
			b.await("a new epoch", func(s *tiered.RedisStats) bool { return s.Losses > 0 })
			b.wantCurrent(1)
		})
	}
}

func TestInstanceThatVanishesWhileAShardIsAwayIsALoss(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"killed", "closed"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			s := newSharded(t, l2.Config{})
			writer, kill := joinKillable(t, s.a.db, redis.NewClusterClient(&redis.ClusterOptions{Addrs: s.cluster.Addrs()}))
			s.victim.Freeze()
			writer.awaitDown()
			wantError(t, writer.overwrite(s.there[0]), tiered.ErrPending)
			awaitAwaited(t, s.cluster.MasterOf(logKey), writer.Group().Instance()+"=u")
			if how == "killed" {
				kill()
			} else {
				wantError(t, writer.Group().Close(), tiered.ErrPending)
			}
			s.victim.Thaw()
			wantNewEpoch(unsentCause, s.a, s.b)
			s.newcomer().wantCurrent(s.there[0])
		})
	}
}

func TestRestoreWhileNoInstanceRunsIsALoss(t *testing.T) {
	t.Parallel()
	for cause, stoppedFirst := range map[string]bool{restartedCause: true, vanishedCause: false} {
		t.Run(fmt.Sprint("backed up while stopped=", stoppedFirst), func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			cfg := l2.Config{URL: server.URL()}
			a := join(t, db, cfg)
			a.wantFrom(tiered.TierSource, 1)
			if stoppedFirst {
				must(t, a.Group().Close())
			}
			rdb, writer := server.Backup(), join(t, db, cfg)
			must(t, writer.overwrite(1))
			must(t, writer.Group().Close())
			must(t, a.Group().Close())
			server.Restore(rdb)

			client := redis.NewClient(&redis.Options{Addr: server.Addr()})
			t.Cleanup(func() { _ = client.Close() })
			client.AddHook(new(noInfoInScripts)) // the harder case: its first script cannot tell that the server is another
			next := start(t, db, l2.Config{Client: client})
			next.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
			next.wantCurrent(1)
			wantNewEpoch(cause, next)
			join(t, db, cfg).wantCurrent(1)
		})
	}
}

func TestShardRestoredFromAnOldBackupWhileNoInstanceRuns(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	s.awaitCheckpoint()
	if life := s.victim.Client().PTTL(ctx, s.checkpointKey(s.victim)).Val(); life > 0 {
		t.Errorf("a backup older than %v would come back without its checkpoint", life)
	}
	rdb := s.victim.Backup()
	must(t, s.a.overwrite(s.there[0]))
	must(t, s.a.Group().Close())
	must(t, s.b.Group().Close())
	s.victim.Restore(rdb)
	late := s.newcomer()
	late.wantFrom(tiered.TierSource, s.there[0])
	late.wantFrom(tiered.TierL2, s.there[1:]...)
}

func TestOutageFromWhichAllReturnIsNoLoss(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			outage.begin(server)
			wantError(t, a.overwrite(0), tiered.ErrPending)
			time.Sleep(longOutage)
			outage.end(server)
			settle(a, b)
			converge([]int{0}, b)
			awaitAwaited(t, server, "")
			wantNothingLost(server.URL(), span(1, 10), a, b)
		})
	}
}

func TestInstanceKilledWhileRedisIsWellIsNoLoss(t *testing.T) {
	t.Parallel()
	// A loss would be declared after five seconds, and until then its instance would be on the list.
	for name, then := range map[string]func(server *redistest.Server, b *instance){
		"and the survivor's link blips": func(_ *redistest.Server, b *instance) {
			b.link.Cut()
			b.wantLogged("Redis is unavailable")
		},
		"and Redis restarts later": func(server *redistest.Server, b *instance) {
			time.Sleep(longOutage)
			markRunning(b)
			restartIntact(server)
			b.wantLogged("Redis is unavailable")
		},
		"and a survivor is cut off beside another": func(server *redistest.Server, b *instance) {
			join(b.t, b.db, l2.Config{URL: server.URL()})
			b.disconnect()
			time.Sleep(longOutage)
			b.link.Accept()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			a.link.Close()
			then(server, b)
			settle(b)
			awaitAwaited(t, server, "")
			wantNothingLost(server.URL(), span(0, 10), b)
		})
	}
	t.Run("and it was alone", func(t *testing.T) {
		t.Parallel()
		server, db := redistest.Start(t), newDatabase()
		a := joinByProxy(t, db, server, l2.Config{})
		a.wantFrom(tiered.TierSource, 1, 2)
		a.link.Close()
		time.Sleep(longOutage)
		next := join(t, db, l2.Config{URL: server.URL()})
		next.wantFrom(tiered.TierL2, 1, 2)
		awaitAwaited(t, server, "")
		wantNothingLost(server.URL(), []int{1, 2}, next)
	})
}

func TestNewcomerAtARestartedRedisWaitsForThoseWhoKnewIt(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	markRunning(a, b)
	a.disconnect()
	b.disconnect()
	restartIntact(server)
	first := start(t, a.db, l2.Config{URL: server.URL()})
	first.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
	first.wantFrom(tiered.TierSource, 0)
	a.link.Accept()
	b.link.Accept()
	settle(first)
	first.wantFrom(tiered.TierL2, span(1, 10)...)
	wantNothingLost(server.URL(), span(1, 10), a, b, first)
}

func TestInstanceThatLeftAfterTheBackupIsNotAwaited(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	c := join(t, a.db, l2.Config{URL: server.URL()})
	markRunning(c)
	rdb := server.Backup()
	must(t, c.Group().Close())
	hearAll(a, b)
	server.Restore(rdb)
	wantReplayed(a, b)
	awaitAwaited(t, server, "")
	wantReplayed(a, b)
}
