package fleet

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

const shopReports, shopDepartures = "shop:#{shop}:reports1", "shop:#{shop}:departures1"

// judging makes heartbeats until the instance has been in contact with Redis for long enough to call others silent.
func (in instance) judging() {
	redistest.Eventually(in.T, "it can judge", func() bool {
		in.must(in.log.Heartbeat())
		time.Sleep(100 * time.Millisecond)
		in.directory.mu.Lock()
		defer in.directory.mu.Unlock()
		return in.directory.canJudgeLocked()
	})
}

func millisAgo(d time.Duration) string { return strconv.FormatInt(time.Now().Add(-d).UnixMilli(), 10) }

func TestReportsFormat(t *testing.T) {
	server := redistest.Start(t)
	r, client := join(t, server.URL(), "a"), server.Client()
	r.must(client.Set(ctx, shopReports, "of another type", 0).Err())
	if members := r.listed(); len(members) != 1 || members["a"].Report != "" {
		t.Errorf("before any report: %+v", members)
	}
	r.must(r.Report(ctx, "{}"))
	if stored := fmt.Sprint(client.HGetAll(ctx, shopReports).Val()); !regexp.MustCompile(`^map\[a:\d{13} \{\} checked:\d{13} swept:\d{13}\]$`).MatchString(stored) {
		t.Errorf("Redis has %s", stored)
	}
	if ttl := client.PTTL(ctx, shopReports).Val(); ttl < 9*time.Minute {
		t.Errorf("the reports expire in %v", ttl)
	}

	r.must(r.Report(ctx, ""))
	r.must(r.Report(ctx, `{"late":1}`))
	if members := r.listed(); len(members) != 0 {
		t.Errorf("after it has left: %+v", members)
	}
}

func TestReportsStayBoundedWhenInstancesKeepDying(t *testing.T) {
	server := redistest.Start(t)
	r, client := join(t, server.URL(), "a"), server.Client()
	r.must(client.HSet(ctx, shopReports, "old", millisAgo(11*time.Minute)+" {}", "closed", millisAgo(time.Minute)+" ", "damaged", "x y").Err())
	if members := r.listed(); len(members) != 1 {
		t.Errorf("listed: %+v", members)
	}
	fields := map[string]string{}
	for i := range 2000 {
		fields[fmt.Sprint("dead", i)] = millisAgo(time.Minute+time.Duration(i)*200*time.Millisecond) + " {}"
	}
	for i := range 300 {
		fields[fmt.Sprint("live", i)] = millisAgo(0) + " {}"
	}
	r.must(client.HSet(ctx, shopReports, fields).Err())

	r.must(client.ConfigResetStat(ctx).Err())
	for range 200 {
		r.must(r.Report(ctx, "{}"))
	}
	if stats := client.Info(ctx, "commandstats").Val(); !regexp.MustCompile(`cmdstat_hgetall:calls=1,`).MatchString(stats) {
		t.Errorf("want one sweep for all the reports:\n%s", stats)
	}
	members := r.listed()
	if stored := client.HLen(ctx, shopReports).Val(); len(members) != 501 || stored != 504 || members["dead0"].Silence < time.Minute {
		t.Errorf("%d are listed and %d fields stored; the last to die is %+v", len(members), stored, members["dead0"])
	}
}

func TestMemberWithoutAReportIsListedAndAnInvalidatorIsNot(t *testing.T) {
	server := redistest.Start(t)
	r := join(t, server.URL(), "a")
	lapse := time.Now().Add(MemberLife - 10*time.Second).UnixMilli()
	r.must(server.Client().HSet(ctx, rosterKey, "quiet", lapse, "+job", lapse).Err())
	if members := r.listed(); members["quiet"].Silence < 9*time.Second || members["quiet"].Silence > 20*time.Second || len(members) != 2 {
		t.Errorf("listed: %+v", members)
	}
}

func TestReportsGoOnWhenRedisIsFull(t *testing.T) {
	server := redistest.Start(t)
	r := join(t, server.URL(), "a")
	r.must(r.Report(ctx, "1"))
	r.must(server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	r.must(r.Report(ctx, "2"))
	if members := r.listed(); members["a"].Report != "2" {
		t.Errorf("listed: %+v", members)
	}
}

func TestDeparturesFormat(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r, leaver, client := join(t, server.URL(), "a"), join(t, server.URL(), "leaver"), server.Client()
	r.must(client.Set(ctx, shopDepartures, "of another type", 0).Err())
	r.listed()
	r.must(leaver.Report(ctx, ""))
	r.must(client.HSet(ctx, shopDepartures, "damaged", "x").Err())
	heard := time.Now().Add(-time.Minute).UnixMilli()
	for name, report := range map[string]string{"dead": `{"uptime_ns":5000000000}`, "older": "{}", "left": "{}", "closed": ""} {
		r.must(client.HSet(ctx, shopReports, name, fmt.Sprint(heard, " ", report)).Err())
	}
	r.must(client.Set(ctx, "shop:#{shop}:left1:left", "1", 0).Err())
	r.judging()
	r.must(r.Dismiss(ctx, "older"))

	golden := fmt.Sprintf(`^map\[closed:closed %d 0 dead:silent %[1]d %d leaver:closed \d{13} \d{13} left:closed %[1]d 0 older:dismissed %[1]d 0\]$`, heard, heard-5000)
	if stored := fmt.Sprint(client.HGetAll(ctx, shopDepartures).Val()); !regexp.MustCompile(golden).MatchString(stored) {
		t.Errorf("Redis has %s", stored)
	}
	if ttl, revision := client.PTTL(ctx, shopDepartures).Val(), client.HGet(ctx, shopReports, "departed").Val(); ttl < 9*time.Minute || len(revision) != 13 {
		t.Errorf("the departures expire in %v, and have the revision %q", ttl, revision)
	}
	if members := r.listed(); len(members) != 2 || !members["dead"].Silent {
		t.Errorf("listed: %+v", members)
	}
	for name, want := range map[string]error{"older": nil, "a": wire.ErrNotSilent, "leaver": wire.ErrNoInstance, "nobody": wire.ErrNoInstance} {
		if err := r.Dismiss(ctx, name); !errors.Is(err, want) {
			t.Errorf("dismissing %s: got %v, want %v", name, err, want)
		}
	}
}

func TestOnlyOneInstanceChecksTheReportsAndAllFetchAChangeOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var all []instance
	for i := range 20 {
		all = append(all, join(t, server.URL(), fmt.Sprint(i)))
	}
	for _, in := range all {
		in.must(in.log.Heartbeat())
	}
	client := server.Client()
	all[0].must(all[0].Report(ctx, ""))
	all[0].must(client.ConfigResetStat(ctx).Err())
	began := time.Now()
	for range 5 {
		for _, in := range all[1:] {
			in.must(in.Report(ctx, "{}"))
		}
	}
	// A check reads three hashes, and each instance reads the departures once.
	reads, err := strconv.Atoi(regexp.MustCompile(`cmdstat_hgetall:calls=(\d+)`).FindStringSubmatch(client.Info(ctx, "commandstats").Val())[1])
	if most := 19 + 3*(1+int(time.Since(began)/checkEvery)); err != nil || reads > most {
		t.Errorf("%d hashes were read, want at most %d", reads, most)
	}
	for _, in := range all {
		if d := in.directory.departureOf("0"); d.fate != closed {
			t.Fatalf("instance %s has %+v", in.log.Instance, d)
		}
	}
}
