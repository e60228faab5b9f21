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
	hottest rankings[hotKey]
	largest rankings[largeKey]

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
	return &handler{group: group, gate: gate, runners: runners, showValues: cfg.ShowValues}, nil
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
