package tiered

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

func TestCallWaitsForMoreSetsThanLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var forLoads, forSets, forOneSet claim
		began := time.Now()
		for i := range 100 {
			if got := forLoads.waitedEnough(began); got != (i > maxHolders) {
				t.Fatalf("after %d loads, it has waited enough: %t", i, got)
			}
			if got := forSets.waitedEnough(began); got != (time.Since(began) >= writersWait) || forOneSet.waitedEnough(began) {
				t.Fatalf("after %d Sets, it has waited enough: %t", i, got)
			}
			forLoads.noteHolder(&wire.Reply{Holder: strconv.Itoa(i)})
			forSets.noteHolder(&wire.Reply{Holder: strconv.Itoa(i), Writing: true})
			forOneSet.noteHolder(&wire.Reply{Holder: "1", Writing: true})
			time.Sleep(time.Millisecond)
		}
	})
}

func TestOneStallIsNoSlowRedis(t *testing.T) {
	var p redisPace
	fill := func(times, keys int, took time.Duration, wantSlow bool) {
		t.Helper()
		for range times {
			p.timeFill(keys, took)
			p.earnCredit(took)
		}
		if p.slow() != wantSlow {
			t.Fatalf("after %d fills of %d keys in %v, slow is %t", times, keys, took, p.slow())
		}
	}
	fill(2, 1, time.Minute, false)
	fill(100, 1000, 50*time.Millisecond, false)
	fill(3, 1, 60*time.Millisecond, true)
	if p.unfilled(); !p.spendCredit(100) {
		t.Fatal("a failed load has cost a slow Redis its claims")
	}
	fill(10, 1, time.Millisecond, false)
}
