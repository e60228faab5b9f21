package tiered_test

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const fleetControl = "tiercache:#{tiercache}:"

// awaitListed waits until g lists the named instance as ok wants it. One that is not listed is the zero status.
func awaitListed(t *testing.T, g *tiered.Group, name string, ok func(tiered.InstanceStatus) bool) (found tiered.InstanceStatus) {
	t.Helper()
	eventually(t, "the listing of "+name, func() bool {
		fleet, err := g.Fleet(t.Context())
		must(t, err)
		found = tiered.InstanceStatus{}
		if i := slices.IndexFunc(fleet.Instances, func(s tiered.InstanceStatus) bool { return s.Name == name }); i >= 0 {
			found = fleet.Instances[i]
		}
		return ok(found)
	})
	return found
}

func hasReport(s tiered.InstanceStatus) bool { return s.Report != nil }

func TestFleetWithoutRedisIsThisInstanceWithItsRecentReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := guarded(t, degrade.Config{Rate: 90, Instances: 3}, db.config())
		g := c.Group()
		report := func() *tiered.InstanceReport {
			fleet, err := g.Fleet(t.Context())
			must(t, err)
			if len(fleet.Instances) != 1 || !fleet.Instances[0].Self || fleet.Instances[0].Name != g.Instance() {
				t.Fatalf("the fleet is %+v", fleet)
			}
			return fleet.Instances[0].Report
		}
		for range 9 {
			lookup(t, c, "k")
		}
		db.fail(errDatabase)
		lookup(t, c, "other")
		must(t, g.SetLevel(t.Context(), degrade.Error, tiered.Switch{Reason: strings.Repeat("語", 300)}))
		time.Sleep(5 * time.Second)
		r := report()
		equal(t, "reads, hits and errors", [3]float64{r.Reads, r.HitRatio, r.ErrorRatio}, [3]float64{2, 0.8, 0.1})
		equal(t, "rate and share", [2]float64{r.Rate, r.Share}, [2]float64{90, 30})
		equal(t, "level", fmt.Sprint(r.Level, r.Manual, r.Following), "error true true")
		equal(t, "reason", r.Reason, strings.Repeat("語", 85)+"…")

		time.Sleep(10 * time.Second)
		equal(t, "the hit ratio without reads", report().HitRatio, 0)
		lookup(t, c, "k")
		equal(t, "the hit ratio of the last ten seconds", report().HitRatio, 1)
		_, _, err := c.GetIfPresent(t.Context(), "not cached")
		must(t, err)
		equal(t, "the hit ratio after a miss that does not load", report().HitRatio, 0.5)

		must(t, g.Close())
		_, err = g.Fleet(t.Context())
		wantErr(t, err, tiered.ErrClosed)
	})
}

func TestInstanceHasOneName(t *testing.T) {
	server := redistest.Start(t)
	var log strings.Builder
	g := newGroup(t, tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: patient}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, newCache(t, g, newDatabase().config()).Delete(t.Context(), "k"))
	must(t, g.SetRate(t.Context(), 5, tiered.Switch{}))
	equal(t, "its status", g.Stats().Instance, g.Instance())
	awaitListed(t, instance(t, server.Addr(), newDatabase().config()).Group(), g.Instance(), hasReport)
	must(t, g.Close())

	if entries := fmt.Sprint(server.Client().XRange(t.Context(), fleetControl+"log", "-", "+").Val()); !strings.Contains(entries, "k "+g.Instance()+" rows k") {
		t.Errorf("Redis's log has %s", entries)
	}
	if !strings.Contains(log.String(), "instance="+g.Instance()+" switch=rate rate=5") {
		t.Errorf("the logger has %s", &log)
	}
}

func TestFleetShowsTroubleSilenceAndDeparture(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	proxy, err := faultproxy.Start(server.Addr())
	must(t, err)
	a, b := instance(t, server.Addr(), db.config()).Group(), instance(t, proxy.Addr(), db.config())
	leaving := instance(t, server.Addr(), db.config()).Group()
	awaitListed(t, a, leaving.Instance(), hasReport)
	awaitListed(t, b.Group(), a.Instance(), hasReport)
	must(t, leaving.Close())

	db.fail(errDatabase)
	reads, name := 0, b.Group().Instance()
	troubled := awaitListed(t, a, name, func(s tiered.InstanceStatus) bool {
		reads++
		lookup(t, b, strconv.Itoa(reads))
		return hasReport(s) && s.Report.Level == degrade.Error
	})
	if r := troubled.Report; troubled.Self || r.ErrorRatio != 1 || !strings.Contains(r.Reason, "loads succeeded") {
		t.Errorf("the instance whose loads fail: %+v, %+v", troubled, r)
	}

	proxy.Close()
	_ = b.Delete(t.Context(), "k") // goes to the outbox
	silent := awaitListed(t, a, name, func(s tiered.InstanceStatus) bool { return s.Silent })
	if time.Since(silent.LastReport) < 6*time.Second || silent.Report.Level != degrade.Error {
		t.Errorf("the silent instance: %+v, %+v", silent, silent.Report)
	}
	awaitListed(t, a, leaving.Instance(), func(s tiered.InstanceStatus) bool { return s.Name == "" })

	fleet, err := b.Group().Fleet(t.Context())
	self := slices.IndexFunc(fleet.Instances, func(s tiered.InstanceStatus) bool { return s.Self })
	if r := fleet.Instances[self].Report; err == nil || len(fleet.Instances) < 2 || r.Outbox != 1 || r.Following || r.LogLag == 0 {
		t.Errorf("without Redis: %+v, %+v, error %v", fleet, r, err)
	}
}

func TestTheReasonTellsABypassFromAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	g := instance(t, server.Addr(), newDatabase().config()).Group()
	must(t, g.SetBypassRedis(t.Context(), tiered.Switch{}))
	eventually(t, "the bypass", func() bool { return g.Stats().Guard.Reason == "Redis is bypassed" })
	server.Kill()
	eventually(t, "the outage", func() bool { return g.Stats().Guard.Reason == "Redis is down" })
}

func TestReportFormat(t *testing.T) {
	const golden = `{"version":"v2.0.1","library":"v1.1.0","started":"2026-01-02T03:04:05Z","level":"severe","reason":"why","manual":true,` +
		`"reads_per_second":8,"hit_ratio":0.5,"error_ratio":0.25,"rate":90,"share":30,"following":true,"log_lag_ns":7,"outbox":3}`
	want := tiered.InstanceReport{
		Version: "v2.0.1", Library: "v1.1.0", Started: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Level: degrade.Severe, Reason: "why", Manual: true,
		Reads: 8, HitRatio: 0.5, ErrorRatio: 0.25, Rate: 90, Share: 30, Following: true, LogLag: 7, Outbox: 3,
	}
	server := redistest.Start(t)
	now := strconv.FormatInt(time.Now().UnixMilli(), 10)
	must(t, server.Client().HSet(t.Context(), fleetControl+"reports1", "web/a", now+" "+golden, "web/b", now+` {"level":"new"}`).Err())
	g := instance(t, server.Addr(), newDatabase().config()).Group()
	wantReport := func(name string, want tiered.InstanceReport) {
		if got := *awaitListed(t, g, name, hasReport).Report; !reflect.DeepEqual(got, want) {
			t.Errorf("%s reports %+v, want %+v", name, got, want)
		}
	}
	wantReport("web/a", want)

	// These fields have come since release c9359d9, which passes over them.
	added := strings.TrimSuffix(golden, "}") + `,"uptime_ns":9,"pid":42,"url":"https://a.example/x","automatic":"error","automatic_reason":"because",` +
		`"cause":"failures","recovering":true,"more_failing":2,` +
		`"failing":[{"name":"rows","error_ratio":0.5,"fallback_ratio":0.25,"failed_load_ratio":1,"paused":true,"last_error":"no"}]}`
	want.Uptime, want.PID, want.URL, want.Automatic, want.AutomaticReason = 9, 42, "https://a.example/x", degrade.Error, "because"
	want.Cause, want.Recovering, want.MoreFailing = degrade.CauseFailures, true, 2
	want.Failing = []tiered.FailingCache{{Name: "rows", ErrorRatio: 0.5, FallbackRatio: 0.25, FailedLoadRatio: 1, Paused: true, LastError: "no"}}
	must(t, server.Client().HSet(t.Context(), fleetControl+"reports1", "web/c", now+" "+added, "web/d", now+` {"url":"javascript:alert(1)"}`).Err())
	wantReport("web/c", want)
	wantReport("web/d", tiered.InstanceReport{})
	awaitListed(t, g, "web/b", func(s tiered.InstanceStatus) bool { return s.Name != "" && s.Report == nil && s.Unknown != s.Silent })
}

func TestManyCallersOfFleetShareOneReading(t *testing.T) {
	server := redistest.Start(t)
	g := instance(t, server.Addr(), newDatabase().config()).Group()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	start := time.Now()
	_, _ = g.Fleet(gone) // must not spoil the reading for the others

	readings := make([]time.Time, 100)
	var callers sync.WaitGroup
	for i := range readings {
		callers.Go(func() {
			fleet, err := g.Fleet(t.Context())
			if readings[i] = fleet.At; err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	slices.SortFunc(readings, time.Time.Compare)
	if n := len(slices.Compact(readings)); n > 1+int(time.Since(start).Seconds()) {
		t.Errorf("%d readings in %v", n, time.Since(start))
	}
}
