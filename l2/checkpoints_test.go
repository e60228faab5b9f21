package l2

import (
	"crypto/sha1"
	"fmt"
	"log/slog"
	"regexp"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

func TestShardFailoverIsWrittenAsGolden(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes")
	cfg := wire.Config{URL: cluster.URL(), Prefix: "shop", Timeout: 2 * time.Second}
	store, err := open(cfg, wire.Instance{Name: "a", Logger: slog.New(slog.DiscardHandler), Listener: wire.NoListener{}, Board: wire.NewBoard()})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	// The second master's first slot is 5461, and 18403 the lowest number in that slot.
	const key = "shop:#checkpoint1:{18403}"
	log, old := cluster.MasterOf(logKey), cluster.MasterOf(key)
	idOf := func(master *redistest.Server) string {
		return master.Client().InfoMap(ctx, "replication").Item("Replication", "master_replid")
	}
	awaitCheckpoint := func(master *redistest.Server, replayed string) {
		redistest.Eventually(t, "the checkpoint is golden", func() bool {
			tip := log.Client().XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0]
			digest := sha1.Sum(fmt.Append(nil, tip.ID, " ", tip.Values["1"]))
			golden := fmt.Sprintf("^%s,%s,%s,%x,%s,$", idOf(master), master.Addr(), tip.ID, digest[:6], replayed)
			return regexp.MustCompile(golden).MatchString(master.Client().Get(ctx, key).Val())
		})
	}
	awaitCheckpoint(old, "(true|false)")
	old.WaitForReplica()
	oldID := idOf(old)
	old.Kill()
	awaitCheckpoint(cluster.TakeOver(old), "true")
	if got := log.Client().HGet(ctx, stateKey, "deposed1").Val(); !regexp.MustCompile(`^\d{13} ` + oldID + `$`).MatchString(got) {
		t.Errorf("deposed1 is %q, and the old master %s", got, oldID)
	}
}
