// Package admin applies the following rules to its page and to requests.
//
// # The page
//
// The token can also be given as "#token=..." after the page's address. The tab keeps it until the operator presses
// "Forget token". The page fetches nothing from outside, and cannot be framed. It refreshes each second, and says so if
// a request fails or takes 4 s. It asks before it sets a switch, clears a cache or invalidates a tag, and warns if
// Redis is down.
//
// # Access
//
// Each change is logged with its reason, the client's address, X-Forwarded-For, User-Agent, and the first 200
// characters of a key or tag. A browser's change from another origin is refused. Over plain HTTP that check compares
// Origin with Host, so a proxy must pass Host on unchanged.
//
// # Requests
//
// A key in a path is its percent-encoded text. Browsers and proxies may rewrite a path that has ".." or "//" in it, so
// /caches/{name}/keys?key=KEY is safer.
//
// The body of a change is a JSON object of up to 16 KiB, whatever its Content-Type, with these fields:
//
//   - level, for PUT /level: "normal", "warning", "error" or "severe", in any letter case.
//   - rate, for PUT /switches/rate: loads a second, above 0.
//   - for, in any PUT: when the switch lifts itself, such as "1h30m". The default is never.
//   - reason, in any change but the start of a warm-up: up to 1,024 bytes. It is optional.
//
// The reply has a message, the level and the switches now in force, and two flags. The flag shared means that Redis has
// the change. The flag pending means that it holds on this instance and spreads when Redis returns. Without Redis, both
// are false. Lifting a switch that is off succeeds. The static switch of one cache is lifted separately from that of
// all.
//
// If Redis does not answer within 2 s, GET /fleet still returns 200, with an error and the last list. In GET /status,
// budget.limit is the present limit on concurrent loads, and tenants and tenant_breakers are as in degrade.Stats.
//
// GET /caches/{name}/hot takes a limit of up to 1,000. Finding the hot keys visits all of L1, so one result serves for
// 5 s, or until something is deleted through this API. The page asks every 30 s.
//
// POST /caches/{name}/warmup returns 202. Its body is a key file of up to 32 MiB; send it with curl's --data-binary,
// since -d would join the lines. Without a body, the cache's runner in [Config.Warmups] warms its own Source, or else
// the hot keys, which ?source=hot also asks for. With ?reload=true it also loads the keys that are already cached. An
// empty body with a Content-Type other than JSON is refused as an empty file.
//
// A filter's rebuild returns 200 if it ends within 2 s, and otherwise 202. Each instance has its own filter, so to
// reveal a row on all of them, delete its key.
//
// # Errors
//
// An error is {"error": "..."}. A request that gets a 4xx status has changed nothing.
//
//   - 400: bad JSON, or a missing, unknown or bad field, parameter, key or tag.
//   - 401: the request is not admitted. 403: it is a change from another origin.
//   - 404: there is no such route, cache or filter. 405: the method is wrong; see the header Allow.
//   - 409: a warm-up is under way.
//   - 413: the body is too long.
//   - 415: a warm-up's body is multipart, or is JSON that is not marked text/plain.
//   - 500: the filter's source of keys failed.
//   - 503: the group or the runner is closed.
package admin
