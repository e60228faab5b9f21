// Command drill rehearses outages: it puts a fleet of tiercache instances under
// load, breaks their Redis and their database, and checks the library's promises.
// It needs redis-server, which it starts on loopback. Run it with -h for its flags; docs/internals/benchmarks.md has
// the method and the results. It exits with 1 if a promise was broken, and with 2 if it could not run.
//
// # Scenarios
//
//   - stampede: 1,000 callers on 4 instances read one cold key.
//   - mass-expiry: all keys expire together.
//   - absent-flood: reads of new absent keys triple the load.
//   - redis-frozen, redis-killed, redis-flushed: Redis stops answering, restarts empty, or is flushed.
//   - db-slow, db-down: queries take 40 times as long, or fail.
//   - both-down: redis-killed and db-down together.
//   - surge: five times the reads.
//   - cold-start: the full load meets empty tiers.
//   - bad-row: the most read row cannot be loaded.
//   - burst: 20,000 reads at once, all of keys that Redis has.
//   - lost-write: a restart of Redis loses one write.
//   - shard-away: one Cluster shard of three is killed.
//   - brownout, brownout-contended, brownout-postgres: the database is asked for twice what it can answer.
//   - soak: ten minutes of recurring faults.
//
// By default all run but brownout-postgres and soak. With a long TTL, make -lead longer still, or nothing will have
// expired. Before a fault, the drill reads each batch of keys again until no row is loaded anew, five times at most.
//
// # Promises
//
// A drill fails if a read gets a wrong or overwritten row, a cached key goes unanswered, Rate or MaxConcurrent is
// exceeded, a stampede loads twice, or a soak's heap or goroutines grow by over a tenth. A bad row must cost no other
// row. A burst, a lost write or a lost shard must load under 1% of the rows that Redis still has. In a brown-out, 70%
// of the capacity must be answered in time in the second half of the overload, and all must be well within 5 s of its
// end.
//
// A key counts as cached once the instance has answered it. The exception is a new row that is loaded within about a
// second of the moment that Redis fails. Its load may have lost its lease, and with Version such a row is answered but
// not kept.
//
// A busy machine can miss these targets, so they fail a drill only with -strict: a p99 under 10 ms with Redis frozen,
// under 5% of the usual queries with the database down, and a stampede's last answer within 10 ms of its load. The
// column "machine p99" is how late reads were handed to the cache. Above 2 ms, the machine was too busy for the
// latencies to mean much.
package main

import "github.com/tiercache/tiercache/bench/internal/drill"

func main() { drill.Main(drill.Tiercache()) }
