package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
)

const teapot = `{"name": "Teapot", "price_cents": 1250}`

func TestCatalogue(t *testing.T) {
	t.Parallel()
	testCatalogue(t, options{})
}

// The parts share one instance, since seeding a database is slow under the race detector.
func testCatalogue(t *testing.T, opts options) {
	instance := startShop(t, opts)
	for _, part := range []struct {
		name string
		run  func(shop)
	}{
		{"reads and writes", readsAndWrites},
		{"writes reach the lists", writesReachLists},
		{"warm-up, batches and the filter spare the database", databaseIsSpared},
		{"concurrent writes leave the database's row", concurrentWrites},
		{"bad requests change nothing", badRequests},
		{"shedding", shedding},
		{"admin, metrics and no demo", otherRoutes},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(shop{t, instance.base, instance.service}) })
	}
}

func readsAndWrites(s shop) {
	s.wantFrom("/products/1", "source", `"name":"Product 1"`)
	s.wantFrom("/products/1", "l1", `"name":"Product 1"`)
	for _, path := range []string{"/products/1", "/products/20001"} {
		s.want(s.do(http.MethodPut, path, teapot), http.StatusOK, "Teapot")
		s.wantFrom(path, "source", `"name":"Teapot","price_cents":1250`)
		s.want(s.do(http.MethodDelete, path, ""), http.StatusNoContent, "")
		s.want(s.get(path), http.StatusNotFound, "no such product")
		s.want(s.do(http.MethodDelete, path, ""), http.StatusNotFound, "no such product")
		s.want(s.do(http.MethodPut, path, teapot), http.StatusOK, "Teapot")
		s.want(s.get(path), http.StatusOK, "Teapot")
	}
	s.wantFrom("/products/2/recommendations", "source", "[")
	s.want(s.get("/products/77777/recommendations"), http.StatusNotFound, "no such product")
}

func writesReachLists(s shop) {
	put := func(id, priceCents int) {
		s.want(s.do(http.MethodPut, fmt.Sprint("/products/", id), fmt.Sprintf(`{"name": "Rug", "price_cents": %d}`, priceCents)), http.StatusOK, "Rug")
	}
	// No other part writes to this band. A listing that is loaded just after a write is fresh only until that has settled.
	s.wantFrom("/bands/13", "source", `"price_cents":13`)
	s.wantFrom("/bands/900", "source", "[]")
	put(30001, 90000)
	put(30002, 90001)
	s.wantFrom("/bands/900", "source", `[{"id":30001,"name":"Rug","price_cents":90000},{"id":30002,`)
	s.wantFrom("/products/30001/recommendations", "source", "[30002]")
	put(30002, 80000)
	s.wantFrom("/bands/900", "source", `"price_cents":90000}]`)
	s.wantFrom("/products/30001/recommendations", "source", "[]")
	s.want(s.do(http.MethodDelete, "/products/30001", ""), http.StatusNoContent, "")
	s.wantFrom("/bands/900", "source", "[]")
	s.wantFrom("/bands/13", "l1", `"price_cents":13`)
}

func databaseIsSpared(s shop) {
	before := s.loads()
	s.wantFrom("/products/9990", "l1", "Product 9990")
	s.want(s.get("/products?ids=103,101,-1,102"), http.StatusOK,
		`[{"id":103,"name":"Product 103","price_cents":15757},{"id":101,"name":"Product 101","price_cents":19919},{"id":102,`)
	equal(s.t, "queries for a warm product and a batch", s.loads()-before, 1)
	for id := range 100 {
		s.want(s.get(fmt.Sprint("/products/", 50_000+id)), http.StatusNotFound, "no such product")
	}
	if queries := s.loads() - before - 1; queries > 5 {
		s.t.Fatalf("100 absent products took %d queries", queries)
	}
}

func concurrentWrites(s shop) {
	for round := range 10 {
		var clients sync.WaitGroup
		for client := range 6 {
			clients.Go(func() {
				put := s.do(http.MethodPut, "/products/5", fmt.Sprintf(`{"name": "%d-%d", "price_cents": 1}`, round, client))
				if get := s.get("/products/5"); put.status != http.StatusOK || !strings.Contains(get.body, fmt.Sprintf(`"%d-`, round)) {
					s.t.Errorf("round %d: PUT gave %v and then GET %v", round, put, get)
				}
			})
		}
		clients.Wait()
		row, err := s.catalog.db.product(s.t.Context(), 5)
		must(s.t, err)
		s.want(s.get("/products/5"), http.StatusOK, `"`+row.Name+`"`)
	}
}

func badRequests(s shop) {
	for body, cause := range map[string]string{
		``:                                      "no product",
		`{"name": "A", "price": 1}`:             `unknown field \"price\"`,
		`{"name": "A"}`:                         "price_cents is missing",
		`{"name": "A", "price_cents": 1.5}`:     "price_cents of type int64",
		`{"price_cents": 1}`:                    "name is missing",
		`{"name": "\u0000", "price_cents": 1}`:  "NUL",
		`{"id": 8, "name": "A"}`:                "id differs",
		teapot + teapot:                         "not one JSON object",
		"{\"name\":\"\xe9\",\"price_cents\":1}": "UTF-8",
	} {
		s.want(s.do(http.MethodPut, "/products/7", body), http.StatusBadRequest, cause)
	}
	s.want(s.do(http.MethodPut, "/products/7", strings.Repeat(" ", maxBodyBytes)+teapot), http.StatusRequestEntityTooLarge, "64 KiB")
	s.want(s.do(http.MethodPut, "/products/7", teapot, "Sec-Fetch-Site", "cross-site"), http.StatusForbidden, "")
	s.want(s.do(http.MethodPut, "/products/0", teapot), http.StatusBadRequest, "positive")
	s.want(s.get("/bands/-1"), http.StatusBadRequest, "whole amount")
	s.want(s.get("/products/seven"), http.StatusBadRequest, "integer")
	s.want(s.get("/products?ids=1,x"), http.StatusBadRequest, "integer")
	s.want(s.get("/products?ids=1"+strings.Repeat(",1", maxBatch)), http.StatusBadRequest, "1 to 1000")
	s.want(s.get("/products/7"), http.StatusOK, "Product 7")
}

func shedding(s shop) {
	s.catalog.db.broken.Store(true)
	s.want(s.get("/products/301"), http.StatusInternalServerError, "the database failed")
	s.catalog.db.broken.Store(false)

	s.want(s.admin(http.MethodPut, "/level", `{"level": "error", "reason": "a test"}`), http.StatusOK, "")
	s.wantFrom("/products/301", "source", "Product 301")
	s.wantFrom("/products/301/recommendations", "fallback", "[10,20,30]")

	s.want(s.admin(http.MethodPut, "/level", `{"level": "severe", "reason": "a test"}`), http.StatusOK, "")
	s.wantFrom("/products/301", "l1", "Product 301")
	for _, path := range []string{"/products/302", "/products?ids=301,302"} {
		r := s.get(path)
		s.want(r, http.StatusServiceUnavailable, "try again")
		equal(s.t, "Retry-After", r.header.Get("Retry-After"), "1")
	}
	s.want(s.admin(http.MethodDelete, "/level", ""), http.StatusOK, "")
}

func otherRoutes(s shop) {
	s.want(s.get("/"), http.StatusOK, "<html")
	s.want(s.get("/admin/status"), http.StatusUnauthorized, "")
	s.want(s.admin(http.MethodGet, "/caches/products/warmup", ""), http.StatusOK, "start-up")
	s.want(s.get("/metrics"), http.StatusOK, `cache="recommendations"`)
	s.want(s.do(http.MethodPost, "/demo/break-db", ""), http.StatusNotFound, "")
}

func TestNotReadyUntilWarm(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db, closeDB, err := openDatabase(t.Context(), "", false)
		must(t, err)
		defer closeDB()
		slow := &store{db: db}
		slow.slow.Store(true)
		c, err := openCatalog(slow, l2.Config{}, options{adminToken: testToken}, quiet)
		must(t, err)
		defer c.close()
		for _, status := range []int{http.StatusServiceUnavailable, http.StatusOK} {
			w := httptest.NewRecorder()
			newRoutes(c, quiet).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/ready", nil))
			equal(t, "status", w.Code, status)
			time.Sleep(9 * time.Second)
		}
	})
}

func TestWriteSucceedsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := startShop(t, options{redisURL: server.URL()})
	s.wantFrom("/products/1", "source", "Product 1")
	server.Save()
	server.Kill()
	s.want(s.do(http.MethodPut, "/products/1", teapot), http.StatusOK, "Teapot")
	equal(t, "pending writes", s.catalog.products.Stats().Writes.Pending, 1)
	s.wantFrom("/products/1", "source", "Teapot")

	server.Restart()
	eventually(t, "Redis", func() bool { r := s.catalog.group.Stats().Redis; return r.Up && r.Outbox == 0 })
	s.want(s.get("/products/1"), http.StatusOK, "Teapot")
}

func TestDemoMovesTheLevel(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the level in real time")
	}
	t.Parallel()
	s := startShop(t, options{demo: true, redisTimeout: 2 * time.Second})
	for _, headers := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Origin", "http://other.example"}, {"Host", "other.example"}} {
		s.want(s.do(http.MethodPost, "/demo/break-db", "", headers...), http.StatusForbidden, "")
	}
	s.want(s.get("/demo/break-db"), http.StatusMethodNotAllowed, "")
	s.want(s.do(http.MethodPost, "/demo/other", ""), http.StatusNotFound, "freeze-redis")
	s.want(s.get("/demo/"), http.StatusOK, "the database is\n<b>well")

	s.want(s.do(http.MethodPost, "/demo/freeze-redis", ""), http.StatusOK, "<b>frozen")
	eventually(t, "the freeze to show", func() bool { return !s.catalog.group.Stats().Redis.Up })
	s.want(s.do(http.MethodPost, "/demo/slow-db", ""), http.StatusOK, "<b>slow")
	s.want(s.do(http.MethodPost, "/demo/break-db", ""), http.StatusOK, "<b>broken")
	eventually(t, "severe", func() bool { return s.catalog.group.Level() == degrade.Severe })
	s.want(s.get("/demo/"), http.StatusOK, "Redis is down and")
	s.want(s.do(http.MethodPost, "/demo/heal", ""), http.StatusOK, "Redis is <b>well")
	eventually(t, "the level to fall", func() bool { return s.catalog.group.Level() < degrade.Severe })
}

func TestTheAuditFindsARowThatTheDemoHasSpoiled(t *testing.T) {
	t.Parallel()
	s := startShop(t, options{demo: true, audit: 1})
	says := func(part string) bool { return strings.Contains(s.get("/demo/").body, part) }
	eventually(t, "the audit to find it", func() bool {
		if !says("until the audit") && !says("has found it") { // at first, and if a renewal came before the audit
			s.want(s.do(http.MethodPost, "/demo/spoil-row", ""), http.StatusOK, "Product 2 was")
		}
		return says("has found it")
	})
	s.want(s.get("/products/2"), http.StatusOK, "spoiled at")
	s.want(s.admin(http.MethodGet, "/caches/products", ""), http.StatusOK, "wrong-entry")

	s.do(http.MethodPost, "/demo/break-db", "")
	s.want(s.do(http.MethodPost, "/demo/spoil-row", ""), http.StatusOK, "was not spoiled: the demo has broken the database")
}

func TestBadFlagsAreExplainedWithoutPasswords(t *testing.T) {
	t.Parallel()
	for cause, opts := range map[string]options{
		"-addr":           {addr: "127.0.0.1"},
		"loopback":        {addr: ":0", demo: true},
		"needs -db":       {addr: "127.0.0.1:0", feed: true},
		"PostgreSQL DSN":  {addr: "127.0.0.1:0", dsn: "postgres://shop:hunter2@127.0.0.1:port/shop"},
		"a single server": {addr: "127.0.0.1:0", demo: true, redisURL: "redis://:hunter2@127.0.0.1:port"},
	} {
		if err := run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got error %v, want one with %q", err, cause)
		}
	}
}
