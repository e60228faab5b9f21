// Package admin lets an operator see and steer a group over HTTP: a JSON API,
// and a page that uses it. docs/operating.md lists the routes.
//
// # The page
//
// The token can also be given as "#token=..." after the page's address. The tab keeps it until the operator presses
// "Forget token". The page fetches nothing from outside, and cannot be framed. It refreshes each second, and says so if
// a request fails or takes 4 s. It asks before it sets a switch, resizes L1 or invalidates anything, and warns if
// Redis is down.
//
// # Access
//
// Each change is logged with its reason, the client's address, X-Forwarded-For, User-Agent, and the first 200
// characters of a key or tag. The journal has it too.
//
// A browser's change from another origin is refused. Over plain HTTP that check compares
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
//   - size, for PUT /caches/{name}/size: a whole number, in the unit that l1.unit of the cache's status names.
//   - for, in the PUT of a switch: when the switch lifts itself, such as "1h30m". The default is never.
//   - reason, in any change: up to 1,024 bytes. It is optional. The start of a warm-up takes it in the query.
//
// The reply to a switch or an invalidation has a message, the level and the switches now in force, and two flags. The
// flag shared means that Redis has the change. The flag pending means that it holds on this instance and spreads when
// Redis returns, and unconfirmed then has its entry in the journal. Without Redis, both flags are false. Lifting a switch
// that is off succeeds. The static or pass-through switch of one cache is lifted separately from that of all.
//
// If Redis does not answer within 2 s, GET /fleet and GET /journal still return 200, with an error and what this
// instance knows. In GET /status, budget.limit is the present limit on concurrent loads, and tenants and tenant_breakers are as in degrade.Stats.
//
// GET /caches/{name}/hot and /largest take a limit of up to 1,000. Each visits all of L1, so one result serves for
// 5 s, or until something is deleted through this API. The page asks every 30 s.
//
// POST /caches/{name}/warmup returns 202. Its body is a key file of up to 32 MiB; send it with curl's --data-binary,
// since -d would join the lines. Without a body, the cache's runner in [Config.Warmups] warms its own Source, or else
// the hot keys, which ?source=hot also asks for. With ?reload=true it also loads the keys that are already cached. An
// empty body with a Content-Type other than JSON is refused as an empty file. With ?name=NAME the report calls the
// keys of the body by that name.
//
// A filter's rebuild returns 200 if it ends within 2 s, and otherwise 202. Each instance has its own filter, so to
// reveal a row on all of them, delete its key.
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
//   - unconfirmed: a [tiered.JournalEntry] for each operator's change on this instance that Redis has yet to confirm.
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
// GET /journal returns [tiered.JournalEntry] values in entries, newest first and up to ?limit=N, and their number in total.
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
// of its reads, each of which counts half as much every 30 seconds. The largest keys have bytes in place of heat.
//
// A verification returns a [tiered.Verdict], with these fields:
//
//   - finding: a [tiered.Finding].
//   - source: the loader's answer, with found, bytes, version (as a string), tags and built_from. It also has the value
//     if [Config.ShowValues] is set. If the loader gave no answer it is null, and source_error says why.
//   - l1, l2: each copy with those fields and the fields of a look-up, and with difference if it differs.
//   - filtered: whether the Bloom filter turns the key away.
//   - reads: the cache and the key of each read that the loader made.
//   - writes: [tiered.LoggedWrite] values, newest first, from the part of the log that starts at writes_since.
//
// # Warm-ups and filters
//
// A warm-up's routes return a [warmup.Status] in warmup. Its progress.problems lists the lines that
// are not keys, and a cancelled run counts the keys that were left as skipped. A rebuild returns
// [tiered.FilterStats] in filter. After a 202, watch its building and last_error in GET /caches/{name}.
//
// # Errors
//
// An error is {"error": "..."}. A request that gets a 4xx status has changed nothing.
//
//   - 400: bad JSON, or a missing, unknown or bad field, parameter, key or tag.
//   - 401: the request is not admitted. 403: it is a change from another origin.
//   - 404: there is no such route, cache, filter or instance. 405: the method is wrong; see the header Allow.
//   - 409: a warm-up is under way, or the instance to dismiss is not silent.
//   - 413: the body is too long.
//   - 415: a warm-up's body is multipart, or is JSON that is not marked text/plain.
//   - 500: the filter's source of keys failed.
//   - 503: the group or the runner is closed, or Redis has not confirmed a dismissal.
package admin
