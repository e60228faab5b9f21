package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"html/template"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/tiered"
)

//go:embed demo.html
var demoHTML string

var demoPage = template.Must(template.New("demo").Funcs(template.FuncMap{
	"timeLeft": func(until time.Time) string { return units.Duration(max(time.Until(until), 0).Round(time.Second)) },
}).Parse(demoHTML))

// demo is the controls that harm this instance's Redis link and database.
type demo struct {
	catalog *catalog
	proxy   *faultproxy.Proxy

	mu      sync.Mutex // guards the rest, and orders the controls
	frozen  bool
	spoiled *spoiledRow // the last one, or nil
}

func (d *demo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Another site could point a name of its own at 127.0.0.1, and so pass for the same origin.
	if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
		refuse(w, http.StatusForbidden, "the demo answers only as localhost or a loopback address")
		return
	}
	if r.Method != http.MethodPost {
		d.show(r.Context(), w)
		return
	}
	if !d.apply(r.Context(), r.PathValue("control")) {
		refuse(w, http.StatusNotFound, "the controls are freeze-redis, slow-db, break-db, heal and spoil-row")
		return
	}
	http.Redirect(w, r, "/demo/", http.StatusSeeOther)
}

func (d *demo) apply(ctx context.Context, control string) (known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	db := d.catalog.db
	switch control {
	case "freeze-redis":
		d.frozen = true
		d.proxy.Stall()
	case "slow-db", "break-db":
		db.slow.Store(control == "slow-db")
		db.broken.Store(control == "break-db")
	case "heal":
		d.frozen = false
		d.proxy.Resume()
		db.slow.Store(false)
		db.broken.Store(false)
	case "spoil-row":
		d.spoiled = spoilRow(ctx, d.catalog)
	default:
		return false
	}
	return true
}

func (d *demo) show(ctx context.Context, w http.ResponseWriter) {
	group := d.catalog.group.Stats()
	d.mu.Lock()
	state := struct {
		Frozen, Slow, Broken bool
		Guard                degrade.Stats
		Switches             []tiered.SwitchStatus
		Audit                *tiered.AuditStats
		Spoiled, Nonce       string
	}{
		d.frozen, d.catalog.db.slow.Load(), d.catalog.db.broken.Load(), group.Guard, group.Switches,
		d.catalog.products.Stats().Audit, d.spoiled.describe(ctx, d.catalog), rand.Text(),
	}
	d.mu.Unlock()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'nonce-"+state.Nonce+"'; connect-src 'self'; "+
		"style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
	_ = demoPage.Execute(w, state) // fails only if the client has gone
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
