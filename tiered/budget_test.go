package tiered_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestBusyInstanceBorrowsTheBudgetThroughRedisFaults(t *testing.T) {
	server, db := redistest.Start(t), newDatabase()
	guard := degrade.Config{Rate: 40, Burst: 8, MaxWait: -1}
	fleet := make([]*cache, 4)
	for i := range fleet {
		redis := l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: patient}
		fleet[i] = newCache(t, newGroup(t, tiered.GroupConfig{Redis: redis, Degrade: guard}), db.config())
	}
	for _, c := range fleet {
		eventually(t, "a fleet of four", func() bool { return c.Group().Stats().Guard.Instances == 4 })
	}

	start, reads := time.Now(), 0
	readUntil := func(what string, busy *cache, ok func(share float64) bool) {
		t.Helper()
		eventually(t, what, func() bool {
			reads++
			if err := lookup(t, busy, strconv.Itoa(reads)).Err; !errors.Is(err, tiered.ErrNotFound) {
				wantErr(t, err, degrade.ErrRateLimited)
			}
			requireWithinRate(t, guard, int(db.loads.Load()), time.Since(start))
			return ok(busy.Group().Stats().Guard.Share)
		})
	}
	borrowed := func(share float64) bool { return share > 30 }
	readUntil("a loan", fleet[0], borrowed)
	must(t, server.Client().FlushAll(context.Background()).Err())
	readUntil("the loan to move", fleet[1], borrowed)
	server.Kill()
	readUntil("the loan to end", fleet[1], func(share float64) bool { return share == 10 })
	readUntil("a lender to have its share back", fleet[2], func(share float64) bool { return share == 10 })
	server.Restart()
	readUntil("a loan after the restart", fleet[3], borrowed)
}

func TestGroupWithoutARateReportsNoDemand(t *testing.T) {
	server := redistest.Start(t)
	hasLedger := func(prefix string) bool {
		keys := server.Client().Keys(t.Context(), prefix+":*").Val()
		return strings.Contains(strings.Join(keys, " "), "shares")
	}
	for i, prefix := range []string{"unlimited", "limited"} {
		redis := l2.Config{URL: server.URL(), Prefix: prefix, Timeout: patient}
		awaitRedis(t, newGroup(t, tiered.GroupConfig{Redis: redis, Degrade: degrade.Config{Rate: float64(i)}}), true)
	}
	eventually(t, "the limited group's report", func() bool { return hasLedger("limited") })
	equal(t, "a report from the other", hasLedger("unlimited"), false)
}
