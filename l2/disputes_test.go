package l2

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const goldenCatalogKey = "shop:#{shop}:caches1"

// logged returns the log's entries after the fixture's own, without their links.
func (f *fixture) logged() (entries []string, tip string) {
	for _, entry := range f.redis.XRange(ctx, logKey, "-", "+").Val()[2:] {
		delete(entry.Values, "p")
		entries, tip = append(entries, fmt.Sprint(entry.Values)), entry.ID
	}
	return entries, tip
}

func (f *fixture) wantLog(want ...string) (tip string) {
	f.t.Helper()
	got, tip := f.logged()
	if !slices.Equal(got, want) {
		f.t.Errorf("the log has\n%q, want\n%q", got, want)
	}
	return tip
}

func TestDisputeIsWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.redis.HSet(ctx, rosterKey, "ABCDEFGHIJKL", time.Now().Add(time.Hour).UnixMilli()).Err())
	f.must(f.redis.HSet(ctx, goldenCatalogKey, "users", "0 string").Err())
	f.store.Declare("users", wire.KeyShape{Text: "int64"})
	f.must(f.Delete(ctx, entryformat.Version{}, "1", "2"))

	written := "map[1:k " + f.store.Log.Instance + " users "
	tip := f.wantLog("map[1:c 4000000000000001 users why:shape]",
		written+"1 v:60000:]", written+"2 v:60000:]", "map[1:c 4000000000000002 users why:shape]")
	stored := f.redis.HGet(ctx, stateKey, "disputes1").Val()
	dispute := regexp.MustCompile(`^` + tip + `\nusers (\d{13}) ` + f.store.Log.Instance + `$`).FindStringSubmatch(stored)
	if dispute == nil {
		t.Fatalf("the dispute is stored as %q", stored)
	}
	if left := time.Until(time.UnixMilli(int64(transport.Number(dispute[1])))); left < 35*time.Second || left > 45*time.Second {
		t.Errorf("the dispute has %v left", left)
	}
}

func TestGoldenDisputesAreRead(t *testing.T) {
	f := newFixture(t)
	checked := f.store.Log.Position().ID.String()
	_, err := f.redis.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.HSet(ctx, rosterKey, "A", "4000000000000", "B", "4000000000000", "LEFT", "0")
		tx.HSet(ctx, stateKey, "disputes1", checked+"\nusers 4000000000000 A\norders 4000000000000 B A")
		return nil
	})
	f.must(err)
	f.must(f.store.ShareSwitches(ctx))

	tip := f.wantLog("map[1:c 4000000000000001 orders why:shape]") // on which all have now agreed
	if got, want := f.redis.HGet(ctx, stateKey, "disputes1").Val(), tip+"\nusers 4000000000000 A "+f.store.Log.Instance; got != want {
		t.Errorf("the disputes are %q, want %q", got, want)
	}
}

func TestRespeltWriteIsGolden(t *testing.T) {
	f := newFixture(t)
	f.wantHeard("missed") // the first contact
	f.store.Declare("users", wire.KeyShape{Text: "text", Canonical: func(text string) (string, error) { return strings.ToLower(text), nil }})
	f.must(f.redis.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", "k ABCDEFGHIJKL users A", "v", "0:r"}}).Err())
	f.log("1", "k ABCDEFGHIJKL users B")
	f.wantHeard(`invalidated users "A"`, `invalidated users "B"`, `invalidated users "b"`)
	f.store.Outbox.FlushAtClose()
	f.wantLog("map[1:k ABCDEFGHIJKL users A v:0:r]", "map[1:k ABCDEFGHIJKL users B]", "map[1:k "+f.store.Log.Instance+" users b v:60000:r]")
}
