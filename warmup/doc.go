// Package warmup preloads both tiers of a cache: at start-up, on a schedule, by
// hand, and when Redis has lost its data.
//
// A run takes from Redis what Redis has, and loads the rest in batches with what
// live traffic leaves of the database's budget. It stops at L1's capacity.
//
// The manual's docs/reading.md is the introduction. This comment has the details that it leaves out.
//
// # Sources
//
// A [Seq] over a query holds a connection for most of the run, so the pool needs another for the loads. Without a list
// from the fleet, [Hot] gives this instance's 50,000 most read keys. A cache without a loader is warmed only with what
// Redis has.
//
// A key file has no comments, columns or quotes. A line over 128 KiB fails the run. Loading starts at once, however
// long the file is.
//
// A key file can also be a listing of Redis keys:
//
//	redis-cli --scan --pattern 'shop:@users:*' > keys.txt
//
// For the cache "users" under the prefix "shop", the line shop:@users:42 means the key 42, also with the quotes,
// escapes and numbers that redis-cli adds. The fleet's other Redis keys, and any other numbered and quoted line, are
// passed over and counted as [Progress.Unrelated]. They count towards the first 1,000 lines, in which a run must find a
// key, so use --pattern for a small cache in a large Redis. Any other line is a key as it stands. If a key of your own
// looks like one of these lines, write it as its Redis key. A group without Redis takes every line as it stands.
//
// # Schedule and results
//
// Scheduled runs wait while the level is raised, and the missed ones become one. After Redis has lost its data, the
// runner warms the hottest keys again once Redis, the level and the switches allow it.
//
// A run gives up early once five chunks in a row, each of some 500 keys or 32 queries, have failed whole. A run that
// finds none of its keys fails, and shows one line, which is how a table or a JSON array shows in a cache with string
// keys. An empty [Slice] or [Seq] is no failure, and neither are [Hot] keys whose rows have gone.
//
// Each run names its source in [Progress.SourceName]. [Status.Manual] keeps the last run that was started by hand,
// whatever has run since. A key that the source repeats counts once, and then as [Progress.Repeated].
//
// An L1 that traffic has filled guarantees new keys only a fifth of its room, so [Progress.Resident] can be less than
// the keys found. Redis has them all.
//
// # Cluster and proxies
//
// A warm-up stores many keys with one Lua script, on Cluster those of one shard. A key whose slot is migrating gets
// scripts of its own, which is slower. So do all keys for a minute after Redis has refused such a script, as some
// proxies do, and the refusal is logged. On Cluster the script reaches several slots of one master, and replicas get it
// as one transaction. A tool that copies the replication stream to another Cluster may refuse that.
//
// # Finding your way in the source
//
// A [Source] names the keys (source.go, keyfile.go). A [Runner] decides when to
// run (schedule.go). Each run reads its source on a goroutine of its own
// (feed.go), and hands the keys to the cache in chunks (run.go, preload.go).
package warmup
