// Package l2 is the Redis tier of package tiered. Programs need only [Config].
//
// The manual's docs/deploying.md and docs/outages.md are the introduction. This comment has the details that they leave
// out.
//
// # Denied commands
//
// Without INFO, each gap in the log counts as a loss of data. Without SCAN, cleared entries that never expire stay in
// Redis. Any other denied command is counted, logged once a minute and shown in the statistics. Reads go on, and writes
// wait in the outbox until it is allowed.
//
// # Eviction
//
// Each instance sends Redis a heartbeat four times a second, or twice a second once the fleet has made no write for 2
// s. Heartbeats use the log, the shared state, the list of instances and the record of tags, so that Redis does not
// take them for cold. The list of caches and the count of the fleet are used every 10 s, and are stored again as soon
// as an instance finds them gone.
//
// An evicted entry takes its version with it, and an evicted lock can be granted twice. Clear leaves its entries to
// expire, and those that never would are removed in the background.
//
// # A slow Redis
//
// Each instance pings each master twice a second. A master is slow once 12 of its last 16 pings have taken a quarter of
// Timeout or more, which takes about 7 s. It is well again after 20 pings in a row under a fifth of Timeout, or about
// 10 s. Each change is logged, and the level does not change. Time does not count against Redis while this process is
// short of CPU, or has over 32 KiB of one value or batch on its way to or from that master. An instance that is always
// in such a state cannot tell that Redis is slow.
//
// While storing a loaded value takes 10 ms or more on average, a read returns as soon as its loader does, and the value
// is stored in the background. Reads that arrive meanwhile get the same value, unless the key has been written. L1
// takes it once Redis has answered. A warm-up, Shutdown and Close wait for that.
//
// # Large fleets
//
// In a fleet of more than 50 instances, counting each Invalidator, an instance pauses after each read of the log that
// brought something. The pause is 0.2 ms for each instance, and at most 40 ms. There is none before the first write
// after a quiet time, while the instance is behind, or while a caller is in WaitFor.
//
// Every instance fetches the list of instances whenever one joins, and the state of a replay after each of its steps, so
// the cost of both grows faster than the fleet.
//
// # Replaying lost writes
//
// Each instance remembers the last 16 MiB of the log, and 4 MiB of its own writes that it has not yet read back. It
// checks that Redis still has them with each write, with each heartbeat, and after an outage.
//
// The first instance that misses something opens a recovery. Each instance then repeats its own lost writes as deletes,
// and one repeats those of instances that have closed. Until all are done, L1 and the database answer. If Redis
// restarts empty, L1 stays in use.
//
// On Cluster, each shard holds a checkpoint, the position in the log up to which it has all writes. Before a shard's
// new master is read, one instance replays the log from there, whether or not any instance saw the shard restart.
//
// # Instances that vanish
//
// An outbox is lost if its process ends, so Redis keeps a list of the instances and invalidators that may have unsent
// writes. Each takes itself off the list with a heartbeat that reports an empty outbox. If a listed one is silent for 5
// s while Redis answers, a new epoch begins, and until then the others serve the old values of its writes. If one
// closes with unsent writes and can still tell Redis, the epoch begins at once. An instance is listed:
//
//   - when its heartbeats say that it has unsent writes, or cannot reach a Cluster shard;
//   - when it was running at a restart or a failover, which shows in the server's replication id;
//   - when it was running at an outage: no heartbeat arrived for 1.5 s, and some instance spent half a second of that
//     failing to reconnect.
//
// An instance counts as running if its last heartbeat came within 1.2 s of the fleet's last. So killing an instance
// while Redis is well costs nothing, and neither does an outage from which all return. One broken link is no outage
// while another instance gets through, and time in which a process gets no CPU does not count as failing to reconnect.
//
// Only the instances that were running can tell whether a restarted Redis has kept everything. One that starts after an
// outage therefore reads from the database until they are all back, for 5 s at most.
//
// # The causes of a new epoch
//
// Each instance logs "Redis lost writes; a new epoch makes misses of its entries", with one of these causes:
//
//   - An instance did not replay within 5 s. A killed one is expected to for 30 to 50 s, and so is one whose leaving
//     Redis has just lost. An Invalidator that exits without Close is expected to for 30 to 40 s.
//   - The loss reaches back further than the instances or the log remember.
//   - Instances were joining or leaving, one came too late, or Redis lost writes again during the recovery.
//   - An instance did not come back after an outage of Redis, or it closed or died while it could not send its writes.
//   - Redis restarted or failed over while no instance was running.
//   - Redis was flushed, evicted the log or the shared state, or came back empty after more than 30 s. If only the log
//     is gone, that shows with the next write, or within 10 s.
//   - INFO gives no master_replid, so a restart cannot be told from a trimmed log. The client needs INFO, and scripts
//     do not.
//
// These cases look like a loss, and begin an epoch that was not needed:
//
//   - An instance with an empty outbox ends during an outage or in the second before it, or takes over 5 s longer than
//     the others to reconnect.
//   - An instance is killed just as all the others lose their links to Redis for 1.5 s or more.
//   - The last instance was killed, and the next one's link to Redis comes up half a second or more after its start.
//   - While no instance runs, a server that had no replica gets one, or is copied with redis-cli --rdb. That changes
//     its replication id.
//   - Redis restarts from a snapshot that lists an instance which has been killed since, and the log has not changed
//     after the snapshot.
//
// # Losses that go unnoticed
//
// The manual's docs/guarantees.md lists the cases in which an instance's unsent writes are lost unnoticed. The outage
// that is too short to notice lasts under about 2 s, or, with a Timeout above 500 ms, under twice Timeout and a second.
// One more case is an instance that is killed after a write has failed and before a heartbeat has reported that. Such a
// heartbeat follows as soon as the first retry fails, and within about half a second in any case.
//
// If INFO gives no master_replid, nobody notices a restore while no instance is running. Before you start the
// instances, change Prefix, or run DEL PREFIX:#{PREFIX}:state, which makes a miss of every entry and lifts the
// switches.
//
// # Source files
//
// The rest of the package wires together the parts in its folder "internal": tier.go makes them and passes calls down,
// and hooks.go passes on what the lower ones report. From the bottom up they are transport, changelog and entries,
// fleet, tagindex and announce, outbox, and recovery. A part imports only those below it, and its package comment has
// its keys.
//
// A lower part reaches a higher one only through functions that this package gives it:
//
//   - transport has a heartbeat or recovery check a shard before it is read;
//   - changelog reports records and gaps through its Hooks, which also let the other parts join in a heartbeat;
//   - entries asks the log for a cache's floor, and the outbox whether a key may be read, through its Rules;
//   - announce asks its Outbox what is unsent, and deletes through it for another instance;
//   - fleet and tagindex ask the outbox whether a cache or a tag has unsent writes.
//
// This package also joins the parts' Lua into the scripts that must be atomic: the append and the two kinds of
// heartbeat. It exports nothing for package tiered to call, and sets wire.OpenRedis instead.
//
// The log's reader parses keys before it applies a batch of records, so a key type that is slow to parse delays no
// write and no switch.
//
// A short heartbeat renews the instance's place in the fleet, checks that Redis has lost nothing, and fetches the
// shared state. A full one also joins the fleet, merges switches, declares caches and mends what is damaged. An
// instance makes a full one every 10 s, after a record of kind "w", after a silence, when it has something to tell or
// is listed as having unsent writes, and throughout a recovery or a dispute. A client with a pool of one connection, or
// with streaming credentials, makes only full ones.
//
// Each full heartbeat compares the form of the instance's keys with what the fleet has declared. If they differ by more
// than the size or sign of an integer, the cache is disputed: its instances cannot read each other's keys. It is then
// cleared when the dispute begins, after its writes, and when the dispute ends. Each append and each heartbeat looks in
// the log for writes since the last look, so a write leads to at most one Clear. A stretch of the log that is trimmed,
// or has about 2,000 records or more, counts as a write. An instance agrees with each heartbeat, and a differing form
// cancels all earlier agreement. The dispute ends once everyone has agreed, or 45 s after the last differing form. An
// invalidator never agrees. It accepts any key during a dispute, and has its form compared while its outbox has keys of
// the cache.
package l2
