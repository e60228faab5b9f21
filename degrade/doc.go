// Package degrade holds the settings, levels, errors and statistics of the guard
// that protects a group's database.
//
// The guard applies a rate limit, a concurrency limit and a breaker for each
// cache, and sets the group's [Level] from how its loads fare. Give a [Config] to
// tiered.NewGroup, which starts the guard.
//
// The manual's docs/outages.md is the introduction. This comment has the details, and its numbers are the defaults.
//
// # Failures and breakers
//
// Errors, panics and timeouts are failures. Not-found, a caller's cancellation and errors under tiered.NoStore are not.
//
// An error that a cache's IsFailure excuses is the database's answer, and removes the key's stale value. If LoadMany
// returns one, the batch is halved until its key is found, and the keys still in doubt get no stale value or fallback.
// The error is also the answer of a loader that reads this cache and returns it.
//
// An open breaker closes when a load succeeds, or after a minute in which none is wanted. Until ten different keys have
// failed, it stops only those keys.
//
// # Bad rows
//
// A key is a bad row if its load fails, another load succeeds, and it fails again. Its failures then count against
// neither the breaker nor the level. It is not loaded for 0.1 s, doubling up to 5 s, and meanwhile its reads get a
// stale value, the fallback or its last error. A write of the key on any instance ends the pause. A cache remembers
// 10,000 failing keys, each for five minutes.
//
// When a batch fails, two of its keys are tried alone. If one of them loads, the rest is halved until the bad rows are
// found.
//
// While nothing but a bad row is being loaded, it looks like an outage and can raise the level. So do ten new bad rows
// among 20 loads, and good keys can then be refused until those rows are known.
//
// # The limit on concurrent loads
//
// Each process allows between 1 and MaxConcurrent loads at once. A load keeps its place until the loader returns, even
// past LoadTimeout. A loader that reads another cache of the group with its own context lends its place to that load,
// and should not query meanwhile. If that read times out, it returns only once the inner load has ended or has a place
// of its own. A warm-up leaves half of the places, and half of Burst, to live traffic.
//
// The limit falls when latency climbs steeply, or when loads are refused or late and queries were much quicker with
// fewer running. The process then probes: it runs a quarter as many loads or fewer, to learn how long a query takes
// without a queue. From there the limit rises while queries take about that long, and falls once they take half as long
// again. While loads are being refused, the probe is repeated every 4 s, or up to every 32 s for slow queries. The
// limit returns to MaxConcurrent when it has held no load back for about 2 s.
//
//   - A sudden rise in latency can hold loads back for a moment, while the guard finds out whether it is a queue. A
//     burst that the database needs nearly all of MaxWait to work off can lose some loads to the probe.
//   - If all of MaxConcurrent is in use and loads are refused, the process probes every 32 s even without a sign of a
//     queue, since other instances' loads can hide one.
//   - If a flood stops the database before each instance has had a handful of answers, up to MaxConcurrent queries from
//     each get in. That matters if queries slow one another down, and most with a large fleet or with queries that take
//     over 100 ms.
//   - Each instance may always run one load, so only Rate can hold a fleet below one for each instance.
//   - Instances probe at the same moments by their clocks. Clocks that differ by over 0.2 s leave a longer queue in the
//     database.
//
// # The queue
//
// A queued load is dropped if all its callers have left. One that has started runs to its end and is cached. The oldest
// load goes first, except while the queue keeps having to refuse loads. The newest then goes first, since its callers
// have the most time left.
//
// A load that cannot end before its callers' deadline, going by the cache's quickest recent query, is refused at once.
// If a cache's queries always take longer than its callers wait, one load at a time may still queue, so that later
// callers find the value cached.
//
// # Tenants
//
// When loads must wait, the tenant that has been served least of late goes first. Tenants take turns within each
// process, and a name is one tenant across all caches of the group.
//
//   - All named tenants together take one turn against each cache that has no Tenant, so that they cannot starve it.
//   - While there are several tenants, one cannot take the last eighth of the limit, so its hanging queries leave room
//     for the others.
//   - A named tenant whose loads fail opens its own breaker in that cache, and counts as one failure for the cache's
//     breaker.
//   - One named tenant cannot raise the level, either by failing while others succeed or by asking for too much while
//     no other is refused. If several fail at once, their failures count until their breakers have opened.
//   - A group remembers about 1,000 tenants beyond those with a load under way, and forgets the quietest. A cache keeps
//     1,024 tenants' breakers, and forgets a closed one if it can.
//
// # Levels
//
// Each instance judges its loads four times a second, and rises straight to the highest level that applies. A slight
// shortfall shows within Window. Redis counts as down once it has been out of use or bypassed for 0.75 s. If failing
// loads cause the warning level, only the caches that have them answer with stale values at once. The limits and the
// breakers still apply under a level that is set by hand.
//
// A load that hangs fails only at LoadTimeout. One that a breaker refuses counts as failed, and one that a limit or the
// level refuses does not. The level rises only on more failures than chance explains. Among 20 loads, the three levels
// take 3, 6 and 16 failures. Among 1,000, they take 18, 120 and 533.
//
// Demand exceeds the limits when for 1.5 s the instance has wanted more loads than its limit on concurrent loads
// allows, or than the largest share of Rate that it can get. Loads that the level stops count as wanted, each key once
// in a TTL.
//
// The level falls one step after each Calm in which failures are under half of what the threshold allows and, after an
// overload, demand is under 80% of the limits. After the error level, optional caches catch up for at most a minute,
// with only the room that core caches leave.
//
// # Sharing Rate
//
// While an equal share is enough for all, each instance reports its demand to Redis every 15 s, and when the fleet's
// size changes. Once one needs more, all report four times a second. Every instance keeps its part of Burst, which is
// at least one load, and a tenth of its share. Without Redis, loans end within a second. Instances divide Rate by their
// whole demand, whatever its tenants.
//
// An instance that joins may have only a tenth of its share for half a second, until the others have confirmed that
// they count it. Their shares can fall meanwhile too, to about half in a small fleet. The others stop counting an
// instance 30 to 60 s after Redis last heard from it.
//
// # The pace of checks
//
// An instance that has lag loads its entries in use again, which is called checking them. When Redis is down, all
// instances do that at once and cannot agree on anything. So each makes one such query at a time, and starts the next
// after the query's cost, times ten, times the fleet's last known size. The loads that a checked value's loader causes
// are charged too.
//
// With a Rate, the cost of one key is 1/Rate. The cost of a batch is the query's duration, but at least 1/Rate, and at
// most that for each key. Without a Rate, the cost is the query's duration, as if the database ran one query at a time.
// If the instance has had n loads of the cache answered in one second within the last hour, the cost is at most 1/n for
// each key.
//
// Checks take only spare room. They run at a quarter of the pace while the limit is lowered or some of the cache's
// loads fail, and stop at the error level and while the cache's breaker is not closed. A check that fails is followed
// by a pause of between a second and a minute.
package degrade
