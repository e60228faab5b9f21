package admin_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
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
	s.see("#instances tbody tr:first-child", "database loads for essential caches succeeded")
	s.see("#level", "normal")

	link.Refuse()
	link.Cut()
	s.see("#headline", "1 of 2 instances is silent")
	redis.Kill()
	s.see("#banner", "The other instances cannot be seen")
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

func earlierStatus(t *testing.T) string {
	t.Helper()
	status, err := os.ReadFile("testdata/earlier-status.json")
	must(t, err)
	return string(status)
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
	fleet.Instances[199].Earlier, fleet.Instances[199].Report = true, nil
	encoded, err := json.Marshal(fleet)
	must(t, err)
	s.answer(map[string]string{"fleet": string(encoded), "status": earlierStatus(t)})
	run(s.browser, chromedp.EmulateViewport(340, 700))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))

	s.open()
	s.see("#headline", "1 of 200 instances is at severe")
	s.see("#concerns", "30 of 200 instances are silent")
	s.see("#concerns", "and 27 more")
	s.see("#instances tbody tr:first-child", "shop-150/")
	s.require("document.querySelectorAll('#instances tbody tr').length === 5")
	s.click("#all-instances")
	s.see("#instances tbody tr:nth-child(200)", "earlier release")
	s.require(element("#injected, img") + " === null")
	s.require("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
}

func readsAnEarlierRelease(t *testing.T, s *site) {
	s.answer(map[string]string{"fleet": `{"error": "there is no route"}`, "status": earlierStatus(t)})
	s.open()
	s.see("#concerns", "of an earlier release")
	s.see("#tile-redis", "Up")
	s.see("#caches", "words")
	s.require(element("#lost") + ".hidden")
	for _, slip := range []string{"NaN", "undefined"} {
		equal(t, slip+" on show", strings.Contains(s.text("#board"), slip), false)
	}
}
