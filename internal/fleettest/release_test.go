package fleettest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// firstRelease plays an instance of the first release, by what that stores.
type firstRelease struct {
	t      testing.TB
	db     *database
	client redis.Cmdable
}

const firstReleaseName = "FIRSTRELEASE"

func joinAsFirstRelease(t testing.TB, db *database, client redis.Cmdable) firstRelease {
	t.Helper()
	old := firstRelease{t, db, client}
	lapse := time.Now().Add(30 * time.Second).UnixMilli()
	must(t, client.ZAdd(ctx, membersKey, redis.Z{Score: float64(lapse), Member: firstReleaseName}).Err())
	old.announce("w")
	return old
}

func (old firstRelease) announce(message string) {
	must(old.t, old.client.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", message}}).Err())
}

func (old firstRelease) overwrite(key int) {
	old.db.commit(key, true)
	must(old.t, old.client.Del(ctx, entryKey(key)).Err())
	old.announce("k " + firstReleaseName + " rows " + strings.TrimPrefix(entryKey(key), "tiercache:@rows:"))
}

func (old firstRelease) leave() {
	must(old.t, old.client.ZRem(ctx, membersKey, firstReleaseName).Err())
}

// wantNoGap requires that it would understand each entry of the log.
func (old firstRelease) wantNoGap() {
	old.t.Helper()
	for _, entry := range old.client.XRange(ctx, logKey, "-", "+").Val() {
		message, _ := entry.Values["1"].(string)
		words := strings.Split(message, " ")
		if !slices.Contains([]string{"k", "c", "e", "w"}, words[0]) || words[0] == "e" && len(words) != 3 {
			old.t.Errorf("the first release cannot read %v", entry.Values)
		}
	}
}

func TestFleetWorksWithTheFirstRelease(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{}, versioned)
	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.Set(ctx, 0, a.db.commit(0, true)))
	converge([]int{0}, b)
	server.Restore(rdb)
	wantReplayed(a, b)

	old := joinAsFirstRelease(t, a.db, server.Client())
	old.overwrite(1)
	converge([]int{1}, a, b)
	must(t, a.overwrite(2))
	converge([]int{2}, b)
	old.wantNoGap()
	restartIntact(server)
	eventually(t, func() error { return a.overwrite(2) })
	converge([]int{2}, b)
	b.wantFrom(tiered.TierL1, span(3, 10)...)
	if s := b.redis(); s.Gaps+s.Losses != 0 {
		t.Errorf("nothing was missed, yet: %+v", *s)
	}
}

func TestLossWithTheFirstReleaseInTheFleetMeansANewEpoch(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"backup", "empty"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{})
			var rdb []byte
			if kind == "backup" {
				rdb = server.Backup()
			}
			old := joinAsFirstRelease(t, a.db, server.Client())
			hearAll(a, b)
			a.disconnect()
			b.disconnect()
			old.overwrite(1)
			server.Restore(rdb)
			a.link.Accept()
			b.link.Accept()
			wantDisowned("earlier release is in the fleet", a, b)
			a.wantCurrent(1)
			b.wantCurrent(1)
		})
	}
}

func TestFirstReleaseJoiningDuringAReplayMeansANewEpoch(t *testing.T) {
	t.Parallel()
	server, _, _, b := interrupted(t)
	joinAsFirstRelease(t, b.db, server.Client())
	wantDisowned("earlier release is in the fleet", b)
}

func TestWritesOfAFirstReleaseThatHasLeftAreReplayed(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	rdb := server.Backup()
	old := joinAsFirstRelease(t, a.db, server.Client())
	old.overwrite(1)
	old.leave()
	for _, in := range []*instance{a, b} {
		must(t, in.Group().LiftStatic(ctx, "rows")) // waits for a heartbeat, which alone shows that it has left
	}
	hearAll(a, b)
	server.Restore(rdb)
	wantReplayed(a, b)
	late := join(t, a.db, l2.Config{URL: server.URL()})
	late.wantFrom(tiered.TierSource, 1)
	late.wantFrom(tiered.TierL2, 2)
}
