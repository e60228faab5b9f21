package fleettest

import (
	"fmt"
	"testing"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// noticed grows with each loss that the instance has made good, in either way.
func (in *instance) noticed() uint64 { s := in.redis(); return s.Losses + s.Replays }

func (in *instance) awaitNoticed(before uint64) {
	in.t.Helper()
	in.await("the loss to be noticed", func(*tiered.RedisStats) bool { return in.noticed() > before })
}

// wantLossNoticed requires the current values at the first read after each instance has counted a loss.
func wantLossNoticed(keys []int, fleet ...*instance) {
	for _, in := range fleet {
		in.t.Helper()
		in.awaitNoticed(0)
		in.wantCurrent(keys...)
		in.wantLogged("Redis lost writes")
	}
}

// wantNothingLost requires keys that were in L1 and in Redis to be in use still.
func wantNothingLost(url string, keys []int, fleet ...*instance) {
	t := fleet[0].t
	t.Helper()
	settle(fleet...)
	join(t, fleet[0].db, l2.Config{URL: url}).wantFrom(tiered.TierL2, keys...)
	for _, in := range fleet {
		in.wantFrom(tiered.TierL1, keys...)
		if s := in.redis(); in.noticed()+s.Gaps != 0 {
			t.Errorf("nothing was lost, yet: %+v", *s)
		}
	}
}

func TestRestartThatLostNothingKeepsTheEntries(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	must(t, a.overwrite(0))
	server.Save()
	server.Kill()
	a.awaitDown()
	b.awaitDown()
	server.Restart()
	wantNothingLost(server.URL(), span(1, 10), a, b)
	b.wantCurrent(0)
}

func TestRestoredBackupIsNoticed(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*instance) error{
		"Delete": func(in *instance) error { return in.overwrite(1) },
		"Set":    func(in *instance) error { return in.Set(ctx, 1, in.db.commit(1, true)) },
		"Clear":  func(in *instance) error { in.db.commit(1, true); return in.Clear(ctx) },
	} {
		t.Run("after "+name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			rdb := server.Backup()
			must(t, write(a))
			converge([]int{1}, b)
			server.Restore(rdb)
			wantLossNoticed(span(0, 10), a, b)
			join(t, a.db, l2.Config{URL: server.URL()}).wantCurrent(span(0, 10)...)
		})
	}
}

func TestOneInstanceThatRemembersALostWriteIsEnough(t *testing.T) {
	t.Parallel()
	t.Run("the writer", func(t *testing.T) {
		t.Parallel()
		server, a, b := pair(t, l2.Config{})
		rdb := server.Backup()
		b.disconnect()
		must(t, a.overwrite(1))
		a.disconnect()
		server.Restore(rdb)
		b.link.Accept()
		settle(b)
		a.link.Accept()
		wantLossNoticed([]int{1}, b, a)
	})
	t.Run("a reader", func(t *testing.T) {
		t.Parallel()
		server, a, b := pair(t, l2.Config{})
		rdb := server.Backup()
		must(t, a.overwrite(1))
		must(t, a.Group().Close())
		converge([]int{1}, b)
		server.Restore(rdb)
		wantLossNoticed([]int{1}, b)
	})
}

// The manual's advice for a restore that cannot be noticed, because Redis does not give its id.
func TestDeletingTheStateKeyVoidsAnUnnoticedRestore(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	rdb := server.Backup()
	must(t, a.overwrite(1))
	must(t, a.Group().Close())
	must(t, b.Group().Close())
	server.Restore(rdb)
	must(t, server.Client().Del(ctx, stateKey).Err())
	join(t, a.db, l2.Config{URL: server.URL()}).wantFrom(tiered.TierSource, span(0, 10)...)
}

func TestLossOfTheLogOrTheStateIsNoticed(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]any{
		"FLUSHALL":          {"flushall"},
		"log evicted":       {"del", logKey},
		"state evicted":     {"del", stateKey},
		"log overwritten":   {"set", logKey, "foreign"},
		"state overwritten": {"set", stateKey, "foreign"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			// Only the log tells b of the Clear, and only the state tells a newcomer.
			b.disconnect()
			a.db.commit(1, true)
			must(t, a.Clear(ctx))
			must(t, server.Client().Do(ctx, command...).Err())
			join(t, a.db, l2.Config{URL: server.URL()}).wantCurrent(1)
			b.link.Accept()
			wantLossNoticed(span(0, 10), a, b)

			settle(a, b)
			must(t, a.overwrite(2))
			converge([]int{2}, b)
		})
	}
}

func TestEvictedMembersCountThemselvesInAgain(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	must(t, server.Client().Del(ctx, membersKey).Err())
	eventually(t, func() error {
		if members := server.Client().ZCard(ctx, membersKey).Val(); members != 2 {
			return fmt.Errorf("%d members", members)
		}
		return nil
	})
	wantNothingLost(server.URL(), span(0, 10), a, b)
}

func TestEmptyRestartIsNoticed(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	a.disconnect()
	must(t, b.overwrite(1)) // by an instance that is never heard of again
	b.disconnect()
	server.Restore(nil)
	a.link.Accept()
	wantLossNoticed([]int{1}, a)
}
