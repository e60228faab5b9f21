// Package admin lets an operator see and steer a group over HTTP: a JSON API,
// and a page that uses it. docs/operating.md lists the routes.
//
// # Status
//
// GET /status has these fields. Its counters run from the start of the group.
//
//   - level, reason: "normal", "warning", "error" or "severe", and why.
//   - manual, automatic: whether the level is held by hand, and what it would be otherwise.
//   - group, instance, now: the group's name, the instance's name in logs and in /fleet, and its clock.
//   - switches: a [tiered.SwitchStatus] for each that is on.
//   - pending_lifts: the name and cache of each lift that Redis has yet to get.
//   - breakers: "closed", "open" or "half-open", for redis and for each cache's database.
//   - budget: loads a second as rate, configured_rate and this instance's share, where 0
//     is no limit; and max_concurrent, running and waiting.
//   - instances: how many share the rate.
//   - outbox: how many writes Redis has yet to get.
//   - redis: [tiered.RedisStats], or null.
//   - caches: each [tiered.CacheStats], with a [warmup.Status] or null in warmup.
//   - warnings, tags: the group's own warnings, and its [tiered.TagStats].
//   - feeds: a [tiered.FeedStats] for each change feed of the fleet.
//   - history: the last 64 changes of level, oldest first.
//
// GET /fleet returns [tiered.FleetStats], with the instance's clock in now, and in error why Redis could not be read.
//
// # Keys
//
// A look-up returns 200 even if no tier has the key:
//
//	{
//	  "key": "a/b", "escaped": "a%2Fb", "cached": true,
//	  "l1": {"age_seconds": 60, "fresh_for_seconds": 540, "stale": false, "not_found": false, "suspect": false},
//	  "l2": null
//	}
//
// Field escaped is exact even if the key is not UTF-8. A remembered "no such row" has not_found. An entry that is suspect
// is checked before use, because the instance has missed writes. If Redis's entry could not be read, l2_error says why.
//
// Hot keys come in keys, hottest first. Each has key, escaped and heat: an estimate
// of its reads, each of which counts half as much every 30 seconds.
//
// # Warm-ups and filters
//
// A warm-up's routes return a [warmup.Status] in warmup. Its progress.problems lists the lines that
// are not keys, and a cancelled run counts the keys that were left as skipped. A rebuild returns
// [tiered.FilterStats] in filter. After a 202, watch its building and last_error in GET /caches/{name}.
package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// Config says who may use the API. It needs Token or Authorize. With both, either one admits a request.
type Config struct {
	// Token is what requests must send as "Authorization: Bearer TOKEN". It is printable ASCII without spaces.
	Token string
	// Authorize is the application's own check, and reports whether a request may
	// read and change everything. It must be safe for concurrent use.
	Authorize func(*http.Request) bool
	// Warmups are the runners to show and steer, at most one for each cache. Any
	// other cache gets one when it is first warmed, which ends with the group.
	Warmups []*warmup.Runner
	// ShowValues has the verification of a key show the values, as JSON. Whoever is admitted can then read any row that a loader
	// can. By default it only names the first field that differs.
	ShowValues bool
}

type handler struct {
	group   *tiered.Group
	gate    *gate
	runners *runners
	samples *hotMemo

	showValues bool
}

// Handler returns the API and its page. Mount it under a prefix with
// [http.StripPrefix]. The page holds no data, and is all that is served without authorization.
func Handler(group *tiered.Group, cfg Config) (http.Handler, error) {
	if group == nil {
		return nil, errors.New("admin: the group is nil")
	}
	gate, err := newGate(cfg)
	if err != nil {
		return nil, fmt.Errorf("admin.Config: %w", err)
	}
	runners, err := newRunners(group, cfg.Warmups)
	if err != nil {
		return nil, fmt.Errorf("admin.Config: %w", err)
	}
	hot := &hotMemo{samples: map[string]hotSample{}}
	return &handler{group: group, gate: gate, runners: runners, samples: hot, showValues: cfg.ShowValues}, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	path := strings.TrimPrefix(r.URL.Path, "/")
	if path == "" && isRead(r) {
		servePage(w)
		return
	}
	c := &call{w: w, r: r}
	if err := h.gate.admit(c); err != nil {
		c.fail(err)
	} else if err := h.dispatch(c, path); err != nil {
		c.fail(err)
	}
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }
