package fleettest

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
)

// wantLogReadableByTheRelease requires that the last release would take no entry of the log for a gap.
func wantLogReadableByTheRelease(t testing.TB, client redis.Cmdable) {
	t.Helper()
	for _, entry := range client.XRange(ctx, logKey, "-", "+").Val() {
		message, _ := entry.Values["1"].(string)
		words := strings.Split(message, " ")
		if !slices.Contains([]string{"k", "c", "e", "w"}, words[0]) || words[0] == "e" && len(words) != 3 {
			t.Errorf("the release cannot read %v", entry.Values)
		}
	}
}

func TestTheReleaseCanReadWritesTagsAndRecoveries(t *testing.T) {
	server, a, b := taggedPair(t, l2.Config{})
	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.Set(ctx, 0, a.db.commit(0, true)))
	must(t, a.retag(1))
	converge([]int{0, 1}, b)
	server.Restore(rdb)
	wantReplayed(a, b)
	must(t, a.Clear(ctx))
	must(t, b.Group().Close())
	wantLogReadableByTheRelease(t, server.Client())
}
