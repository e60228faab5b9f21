package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/switches"
	"github.com/tiercache/tiercache/tiered"
)

// action answers one method of one route.
type action struct {
	run    func(*handler, *call) error
	params []string // the query parameters that it takes
	lifts  string   // the kind of switch that it lifts, if that can be set for one cache
}

var (
	staticActions      = cacheSwitchActions(switches.Static, (*tiered.Group).SetStatic, (*tiered.Group).LiftStatic)
	passThroughActions = cacheSwitchActions(switches.PassThrough, (*tiered.Group).SetPassThrough, (*tiered.Group).LiftPassThrough)
)

// routes is matched here because http.ServeMux cleans paths, which would alter
// keys, and its redirects know nothing of a stripped prefix.
var routes = map[string]map[string]action{
	"":       {http.MethodGet: {}}, // the page, which ServeHTTP has answered; listed for the 405
	"status": {http.MethodGet: {run: (*handler).getStatus}},
	"fleet": {
		http.MethodGet:    {run: (*handler).getFleet},
		http.MethodDelete: {run: (*handler).dismissInstance, params: []string{"instance"}},
	},
	"level": {
		http.MethodPut:    {run: (*handler).setLevel},
		http.MethodDelete: {run: (*handler).liftLevel},
	},
	"switches/bypass-redis": {
		http.MethodPut:    {run: (*handler).setBypassRedis},
		http.MethodDelete: {run: (*handler).liftBypassRedis},
	},
	"switches/rate": {
		http.MethodPut:    {run: (*handler).setRate},
		http.MethodDelete: {run: (*handler).liftRate},
	},
	"switches/static":            staticActions,
	"switches/pass-through":      passThroughActions,
	"journal":                    {http.MethodGet: {run: (*handler).getJournal, params: []string{"limit"}}},
	"tags":                       {http.MethodDelete: {run: (*handler).invalidateTag, params: []string{"tag"}}},
	"caches/{name}":              {http.MethodGet: {run: (*handler).getCache}},
	"caches/{name}/static":       staticActions,
	"caches/{name}/pass-through": passThroughActions,
	"caches/{name}/keys/{key}": {
		http.MethodGet:    {run: (*handler).inspectKey},
		http.MethodDelete: {run: (*handler).deleteKey},
	},
	// Browsers and proxies rewrite keys such as ".." in a path, however they are escaped.
	"caches/{name}/keys": {
		http.MethodGet:    {run: keyFromQuery((*handler).inspectKey), params: []string{"key"}},
		http.MethodDelete: {run: keyFromQuery((*handler).deleteKey), params: []string{"key"}},
	},
	// It is a POST because it queries the database.
	"caches/{name}/verify":         {http.MethodPost: {run: keyFromQuery((*handler).verifyKey), params: []string{"key"}}},
	"caches/{name}/clear":          {http.MethodPost: {run: (*handler).clear}},
	"caches/{name}/hot":            {http.MethodGet: {run: (*handler).getHotKeys, params: []string{"limit"}}},
	"caches/{name}/largest":        {http.MethodGet: {run: (*handler).getLargestKeys, params: []string{"limit"}}},
	"caches/{name}/size":           {http.MethodPut: {run: (*handler).resize}},
	"caches/{name}/filter/rebuild": {http.MethodPost: {run: (*handler).rebuildFilter}},
	"caches/{name}/warmup": {
		http.MethodGet:    {run: (*handler).getWarmup},
		http.MethodPost:   {run: (*handler).startWarmup, params: []string{"reload", "source", "name", "reason"}},
		http.MethodDelete: {run: (*handler).cancelWarmup},
	},
}

func (h *handler) dispatch(c *call, path string) error {
	route, hasCache := c.match(path)
	methods, ok := routes[route]
	if !ok {
		return refuse(http.StatusNotFound, "there is no route %.100q", "/"+path)
	}
	method := c.r.Method
	if isRead(c.r) {
		method = http.MethodGet
	}
	act, ok := methods[method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		c.w.Header().Set("Allow", allowed)
		return refuse(http.StatusMethodNotAllowed, "/%s takes %s, not %.20q", route, allowed, method)
	}
	if hasCache {
		c.cache, ok = h.group.Cache(c.name)
		// During a deploy, another instance may have set a switch for a cache that this one lacks.
		if !ok && (c.name == "" || !h.hasSwitch(act.lifts, c.name)) {
			return refuse(http.StatusNotFound, "the group has no cache %.100q", c.name)
		}
	}
	if err := c.parseQuery(act.params); err != nil {
		return err
	}
	return act.run(h, c)
}

// match notes the cache's name and the key, and returns the path with placeholders for them.
func (c *call) match(path string) (route string, hasCache bool) {
	rest, ok := strings.CutPrefix(path, "caches/")
	if !ok {
		return path, false
	}
	c.name, _, _ = strings.Cut(rest, "/")
	rest = rest[len(c.name):]
	if key, ok := strings.CutPrefix(rest, "/keys/"); ok {
		c.key, rest = key, "/keys/{key}"
	}
	return "caches/{name}" + rest, true
}
