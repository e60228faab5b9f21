package tiered_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func ownReport(t *testing.T, g *tiered.Group) *tiered.InstanceReport {
	t.Helper()
	fleet, err := g.Fleet(t.Context())
	must(t, err)
	return fleet.Instances[0].Report
}

func TestAReportNamesTheWorstCachesAndStaysSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, tiered.GroupConfig{})
		add := func(name string) *tiered.Cache[string, string] {
			return newCache(t, g, config{Name: name, TTL: time.Hour, Load: func(_ context.Context, key string) (string, error) {
				if key == "bad" {
					return "", errors.New(strings.Repeat("語", 5000))
				}
				return key, nil
			}})
		}
		rare, broken := add("rare"), add("broken")
		for i := range 200 {
			lookup(t, rare, fmt.Sprint(i))
		}
		lookup(t, rare, "bad")
		equal(t, "caches that fail below 1%", len(ownReport(t, g).Failing), 0)

		for _, key := range []string{"a", "a", "a", "bad"} {
			lookup(t, broken, key)
		}
		for i := range 50 {
			static := add(fmt.Sprint("static", i))
			must(t, g.SetStatic(t.Context(), static.Name(), tiered.Switch{}))
			lookup(t, static, "a")
		}
		r := ownReport(t, g)
		equal(t, "caches named and left out", [2]int{len(r.Failing), r.MoreFailing}, [2]int{3, 48})
		equal(t, "the worst", r.Failing[0], tiered.FailingCache{Name: "static0", ErrorRatio: 1})
		equal(t, "the one with an error", r.Failing[2], tiered.FailingCache{Name: "broken", ErrorRatio: 0.25, FailedLoadRatio: 0.5, LastError: strings.Repeat("語", 170) + "…"})
		if encoded, err := json.Marshal(r); err != nil || len(encoded) > 1500 {
			t.Errorf("the report has %d bytes, and the error %v", len(encoded), err)
		}
		time.Sleep(11 * time.Second)
		equal(t, "caches named after ten seconds", len(ownReport(t, g).Failing), 0)
	})
}

func TestAReportLeadsToItsProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const url = "https://logs.example.com/?pod=web-1"
		g, began := newGroup(t, tiered.GroupConfig{InstanceURL: url}), time.Now()
		time.Sleep(time.Minute)
		r := ownReport(t, g)
		equal(t, "the process", fmt.Sprint(r.PID, r.Started.Equal(began), r.Uptime, r.URL), fmt.Sprint(os.Getpid(), true, time.Minute, url))
	})
	for _, url := range []string{"javascript:alert(1)", "//example.com", "example.com", "http://", "http://a/\n", "https://me:secret@example.com", "http://a/" + strings.Repeat("x", 504)} {
		if _, err := tiered.NewGroup(tiered.GroupConfig{InstanceURL: url}); err == nil || !strings.Contains(err.Error(), "InstanceURL") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives the error %v", url, err)
		}
	}
}

func TestALoadErrorKeepsItsLinesButNoStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, config{Name: "c", TTL: time.Hour, Load: func(_ context.Context, key string) (string, error) {
			if key == "panic" {
				panic("no row")
			}
			return "", errors.New("failed to connect to `user=a database=b`:\n\t[::1]:5432: refused\n\t127.0.0.1:5432: refused")
		}})
		lookup(t, c, "a")
		equal(t, "the error", ownReport(t, c.Group()).Failing[0].LastError, "failed to connect to `user=a database=b`: [::1]:5432: refused 127.0.0.1:5432: refused")
		lookup(t, c, "panic")
		equal(t, "the panic", c.Stats().LastError, "panic: no row")
	})
}
