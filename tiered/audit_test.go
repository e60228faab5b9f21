package tiered_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func auditAll(c *config) { c.Audit, c.TTL = 1, time.Hour }

func TestAuditFindsAndRepairsRowsChangedBehindTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("same", "v", "changed", "v1")
		c := alone(t, db.config(auditAll))
		keys := []string{"same", "changed", "inserted"}
		c.LookupMany(t.Context(), keys)
		db.put("changed", "v2")
		db.put("inserted", "v")
		for range 5 {
			c.LookupMany(t.Context(), keys)
			synctest.Wait()
		}
		time.Sleep(3 * time.Second)
		equal(t, "audit", *c.Stats().Audit, tiered.AuditStats{Right: 5, Wrong: 10})
		equal(t, "entries repaired", warning(t, c.Stats().Warnings, "wrong-entry").Count, 2)
		expect(t, c, "changed", "v2", tiered.TierSource)
		expect(t, c, "inserted", "v", tiered.TierSource)
	})
}

func TestAuditRepairsTheWholeFleet(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v1")
	auditing, other := instance(t, addr, db.config(auditAll)), instance(t, addr, db.config())
	expect(t, other, "k", "v1", tiered.TierSource)
	db.put("k", "v2")
	expect(t, auditing, "k", "v1", tiered.TierL2)
	eventually(t, "the repair", func() bool { lookup(t, auditing, "k"); return lookup(t, other, "k").Value == "v2" })
}

func TestAuditBlamesNoWriteUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(auditAll))
		var traffic sync.WaitGroup
		for writer := range uint64(8) {
			key, r := strconv.FormatUint(writer, 10), rand.New(rand.NewPCG(writer, 0))
			traffic.Go(func() {
				for version := range 50 {
					db.put(key, strconv.Itoa(version))
					lookup(t, c, key)
					time.Sleep(time.Duration(r.IntN(1500)) * time.Millisecond) // from the commit to the call
					_ = c.Delete(t.Context(), key)
					for range r.IntN(4) {
						lookup(t, c, key)
						time.Sleep(300 * time.Millisecond)
					}
				}
			})
		}
		traffic.Wait()
		time.Sleep(time.Minute)
		if audit := c.Stats().Audit; audit.Wrong > 0 || audit.Right < 100 || audit.Skipped < 100 {
			t.Fatalf("got %+v", *audit)
		}
	})
}

func TestAuditBlamesNoWriteThatTheLogMayHaveLost(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v1")
	c := instance(t, server.Addr(), db.config(auditAll, func(c *config) { c.LoadTimeout = time.Minute }))
	expect(t, c, "k", "v1", tiered.TierSource)
	db.put("k", "v2")
	held := db.holdNext()
	expect(t, c, "k", "v1", tiered.TierL1)
	<-held.reached
	must(t, server.Client().FlushAll(t.Context()).Err())
	eventually(t, "the loss to be noticed", func() bool {
		status, _ := c.Handle().Inspect(t.Context(), "k")
		return status.L1 == nil || status.L1.Suspect
	})
	held.release()
	eventually(t, "the verdict", func() bool { return *c.Stats().Audit != tiered.AuditStats{} })
	equal(t, "audit", *c.Stats().Audit, tiered.AuditStats{Skipped: 1})
}

func TestAuditBlamesNoLoaderWhoseRowsAlwaysDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		c := alone(t, newDatabase().config(auditAll, func(c *config) {
			c.Load = func(context.Context, string) (string, error) { return fmt.Sprint(loads.Add(1)), nil }
		}))
		lookup(t, c, "k")
		lookup(t, c, "k")
		time.Sleep(time.Minute)
		equal(t, "audit", *c.Stats().Audit, tiered.AuditStats{Skipped: 1})
	})
}

func TestAuditTakesItsShareFromSpareBudgetOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v", "slow", "v")
		c := guarded(t, degrade.Config{MaxConcurrent: 2}, db.config(auditAll, func(c *config) { c.Audit = 0.1 }))
		read := func() {
			for range 2000 {
				lookup(t, c, "k")
				synctest.Wait()
			}
		}
		read()
		right := c.Stats().Audit.Right
		if right < 120 || right > 280 {
			t.Fatalf("%d of 2,000 hits were compared", right)
		}
		held := db.holdNext()
		slow := inBackground(t.Context(), c, "slow")
		<-held.reached
		read()
		equal(t, "compared while half the slots were taken", c.Stats().Audit.Right-right, 0)
		held.release()
		<-slow
	})
}
