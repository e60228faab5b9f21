package fleet

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

const shopReports = "shop:#{shop}:reports1"

func millisAgo(d time.Duration) string { return strconv.FormatInt(time.Now().Add(-d).UnixMilli(), 10) }

func TestReportsFormat(t *testing.T) {
	server := redistest.Start(t)
	r, client := join(t, server.URL(), "a"), server.Client()
	r.must(client.Set(ctx, shopReports, "of another type", 0).Err())
	if members := r.listed(); len(members) != 1 || members["a"].Report != "" {
		t.Errorf("before any report: %+v", members)
	}
	r.must(r.Report(ctx, "{}"))
	if stored := fmt.Sprint(client.HGetAll(ctx, shopReports).Val()); !regexp.MustCompile(`^map\[a:\d{13} \{\} swept:\d{13}\]$`).MatchString(stored) {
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
	if stored := client.HLen(ctx, shopReports).Val(); len(members) != 501 || stored != 502 || members["dead0"].Silence < time.Minute {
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
