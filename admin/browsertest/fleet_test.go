package admin_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func tellsOfAnotherInstance(t *testing.T, b *browser) {
	redis := redistest.Start(t)
	link, err := faultproxy.Start(redis.Addr())
	must(t, err)
	defer link.Close()
	s, other := newSite(t, b, redis.Addr()), newService(t, link.Addr())
	s.open()
	s.see("#instances", other.group.Instance())
	s.see("#headline", "All is well")

	eventually(t, "the other's level in the headline", func() bool {
		other.tierOf("broken " + rand.Text())
		other.tierOf(rand.Text())
		return s.text("#headline") == "1 of 2 instances is at error"
	})
	s.see("#concerns", other.group.Instance())
	s.see("#instances tbody tr:first-child", "database loads for core caches succeeded")
	s.see("#level", "normal")

	link.Refuse()
	link.Cut()
	s.see("#headline", "1 of 2 instances is missing")
	redis.Kill()
	s.see("#headline", "Redis is down")
	s.see("#instances", other.group.Instance())
}

// answer puts canned replies, by the last part of their path, in the service's place.
func (s *site) answer(replies map[string]string) {
	s.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, canned := replies[path.Base(r.URL.Path)]
		if !canned {
			http.StripPrefix("/ops/cache", s.handler).ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if strings.HasPrefix(body, `{"error"`) {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, body)
	})))
}

var healthyRedis = tiered.RedisStats{Up: true, Following: true, Shards: []tiered.ShardStats{{Address: "a:1", Up: true}}}

// statusWithRedis returns the status of a service that has no Redis, with the given one added.
func (s *site) statusWithRedis(t *testing.T, redis tiered.RedisStats) string {
	t.Helper()
	return s.statusWith(t, map[string]any{"redis": redis})
}

// statusWith returns the service's status with some fields replaced.
func (s *site) statusWith(t *testing.T, fields map[string]any) string {
	t.Helper()
	var status map[string]any
	must(t, json.Unmarshal(s.get("/status").body, &status))
	maps.Copy(status, fields)
	encoded, err := json.Marshal(status)
	must(t, err)
	return string(encoded)
}

func listsALargeFleet(t *testing.T, s *site) {
	fleet := struct {
		tiered.FleetStats
		Now time.Time `json:"now"`
	}{Now: time.Now()}
	for n := range 200 {
		fleet.Instances = append(fleet.Instances, tiered.InstanceStatus{
			Name: fmt.Sprintf("shop-%03d/abcdefgh", n), LastReport: fleet.Now,
			Report: &tiered.InstanceReport{Following: true, Version: markup + strings.Repeat("W", 100)},
		})
	}
	fleet.Instances[150].Report.Level, fleet.Instances[150].Report.Reason = degrade.Severe, markup
	for n := 160; n < 190; n++ {
		fleet.Instances[n].Silent = true
	}
	fleet.Instances[199].Report = nil
	encoded, err := json.Marshal(fleet)
	must(t, err)
	s.answer(map[string]string{"fleet": string(encoded), "status": s.statusWithRedis(t, healthyRedis)})
	run(s.browser, chromedp.EmulateViewport(340, 700))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))

	s.open()
	s.see("#headline", "1 of 200 instances is at severe")
	s.see("#concerns", "30 of 200 instances are missing")
	s.see("#concerns", "and 27 more")
	s.see("#instances tbody tr:first-child", "shop-150/")
	s.require("document.querySelectorAll('#instances tbody tr').length === 8")
	s.click("#all-instances")
	s.see("#instances tbody tr:nth-child(170)", "unknown")
	s.see("#instances tbody tr:nth-child(200)", "missing")
	s.see("#concerns", "No report from 1 instance")
	s.seeNoMissingValue()
	s.require(element("#injected, img") + " === null")
	s.require("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
}

func outlastsAFailedListing(t *testing.T, s *site) {
	s.answer(map[string]string{"fleet": `{"error": "there is no route"}`, "status": s.statusWithRedis(t, healthyRedis)})
	s.open()
	s.see("#headline", "The other instances cannot be seen")
	s.see("#concerns", "There is no route")
	s.see("#tile-redis", "Up")
	s.see("#caches", "words")
	s.require(element("#lost") + ".hidden")
	s.seeNoMissingValue()
}

func (s *site) seeNoMissingValue() {
	for _, slip := range []string{"NaN", "undefined"} {
		equal(s.browser.t, slip+" on show", strings.Contains(s.text("#board"), slip), false)
	}
}
