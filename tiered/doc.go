// Package tiered is a two-tier cache: a table in the process, Redis behind
// it, and a guarded database behind both.
//
// A [Group] is one Redis and one database. Each [Cache] in it has a loader, and
// concurrent misses share one load across all instances. A write wins over any
// load that is under way. When Redis or the database fails, the cache goes on
// answering with what it has.
//
// The manual, in the module's folder docs, explains how to use it and defines its terms. This comment has the details
// that the manual leaves out. Package l2 has those of Redis, and package degrade those of the guard.
//
// # Shared loads
//
// The instance that loads a key holds its lease, a short lock in the key's Redis entry that any write of the key ends.
// A second load can start if the key is written, if Redis loses the lease, or if its holder is silent for about a
// second. An instance loads for itself while Redis is full, while the key is in its outbox, and once it has seen two
// leases end without a value. While one Set after another holds the lease, it waits at least 50 ms for a value. It
// waits for another instance's load for at most LoadTimeout. Checks and reads past MaxLag take no lease.
//
// Loaders that need each other get [ErrCycle] if they pass their contexts on. A cycle across instances waits until
// LoadTimeout.
//
// An instance treats a key as constantly written once writes have overtaken its loads twice within half a second, and
// until half a second passes in which none does. A read that follows a write then waits up to half a second for the
// running load to end, and shares the next one. A load that takes longer can overlap the next.
//
// The instances take turns to load such a key, in rounds. One loads it and leaves the result in Redis for 2 s. That
// result answers the reads, on all instances, that had asked Redis before the load began. They get it as from [TierL2],
// and do not cache it. A load in a round takes up to three more round trips, and a read waits for at most LoadTimeout
// and half a second after its instance first asked for a round. Instances do without rounds while Redis is full or the
// round's shard is down, and for about 2 s after two rounds in a row have had no result. Release c9359d9 takes no part
// in them.
//
// If Redis stops answering, a read of such a key may wait for the running load's Timeout as well as its own.
//
// # Early renewal
//
// A hit in the last [Config.RenewAhead] of an entry's TTL is answered at once, and renews the entry in the background.
// One instance loads it, and the others take the new entry from Redis when their own copies are due. The share is of
// the entry's own TTL, after TTLOf and Jitter, or of NotFoundTTL. A value whose Expiry comes earlier is not renewed.
// Readers still wait if a load takes longer than the share. GetIfPresent and reads under [NoStore] renew nothing.
//
//   - When one hit of a batch is due, LoadMany also gets the batch's other hits that will be due within an eighth of
//     their age. Keys that were loaded together then stay in one query at the default Jitter, and are loaded up to an
//     eighth more often.
//   - The loader's context has the values of the hit's context, and does not end with it.
//   - A renewal takes only the database's spare capacity, and does not start at a raised level or behind an open
//     breaker. It counts as neither demand nor a refusal. One that finds no room is tried again after an eighth of the
//     remaining time.
//   - The old entry stays fresh if the load fails, loses its lease, reads a stale value or gives a value that cannot be
//     cached, or if Redis does not answer when a value with a Version is stored. The next try comes after half of the
//     remaining time.
//   - The old entry goes at once if the load gives not-found, an error that IsFailure excuses, or a value that has
//     already expired.
//
// # Copying values
//
// A copy of a value shares these parts with the original:
//
//   - functions, channels, errors and contexts;
//   - a live object behind a pointer, such as a *sql.DB or a *time.Timer. A struct counts as one if it has a lock and
//     unexported fields with more than numbers, strings and times; if it has a lock or an atomic and no exported
//     fields; or if it has methods and a channel, unless the channel is exported and the rest is exported or plain
//     data;
//   - in an interface, a pointer to a type that has methods and no exported fields, unless it marshals itself;
//   - whatever the unexported pointers and interfaces of a type with methods lead to.
//
// MaxBytes does not count those parts, except inside a type that hides all its state and marshals itself, so set Cost
// if they are large. Any other pointer is followed, and two pointers to one thing may come back as pointers to two
// equal things.
//
// # Encoding values
//
// Without Redis nothing is encoded. When the cache compares a decoded value with its original, nil and empty slices and
// maps count as the same, and a time must keep its instant and its zone. A type's own Equal method decides for all but
// its exported fields, so a decimal of 1.50 may come back as 1.5. JSON alters a json.RawMessage that is nil or has
// spaces, '<', '>' or '&'. An instance takes an entry for a miss if it lacks the zone of one of its times, or if its
// local zone has another offset.
//
// The cache checks the exported fields against [MaxValueBytes] and [MaxValueDepth] before it calls the codec. A cycle
// counts as too deep, and a part that is referred to twice counts twice. If the codec refuses a value, or one that is
// too deep contains a struct that marshals itself, Set returns [ErrInvalidValue], but a read keeps the value in L1.
//
// An entry's schema covers the name, type, tag and order of each field at any depth, but not what an interface holds.
// Releases with different schemas replace each other's entries in Redis, and writes invalidate both. While releases
// with different key types run, Version and Update's lock do not reach from one to the other.
//
// # Derived values and tags
//
// Every read method records a dependency, even for a key that is absent or whose read failed, and the function of an
// Update counts as a loader. A derived value is invalidated when a key that it read is written or its cache is cleared.
// It also takes on the tags and the Expiry of what it read, and expires early with a value that was loaded within
// Settle of a write. If it read an absent key of a cache with Tags, every [Group.Invalidate] invalidates it. A read in
// another group is no dependency. A loader's own writes, made with its context, do not invalidate its value.
//
// Each dependency takes 8 bytes in both tiers. Once a loader has read a cache, Redis records each write of that cache,
// which is slower but needs no further round trip. The fleet's first such load waits up to one Timeout for that to
// begin. While an instance has unsent writes of such a cache, it builds the derived values itself and does not take
// them from Redis. A hit calls Context.Value while some loader, Update or Write is running in the process, and always
// once the program has called [NoStore].
//
// An entry with an invalidated tag keeps its memory until it expires, is evicted or is loaded again. Each instance
// remembers about the last 245,000 invalidated tags and dependencies in 4.3 MiB, and Redis about 520,000 in 18 MiB.
// Forgetting older ones never gives a wrong answer. It costs a reload of the tagged and derived entries that an
// instance has not read, or Redis has not received, since then. If Redis evicts its record, older ones may be reloaded,
// and if tags overflow an outbox, all of them are.
//
// # Announced writes
//
// An instance keeps the announcements of its calls of [Group.Write] in Redis, under a lease of 4 s that it renews every
// second. The first instance that finds the lease expired invalidates the keys and logs a warning. If it dies too,
// another takes over 3 s later.
//
//   - If Redis is down, an announcement is sent when it returns, provided that the Write is still open or its keys are
//     in the outbox.
//   - An instance that is paused or cut off for over 3 s may have its keys invalidated early, and announces them again
//     when it is back. If it commits and is killed before it has done so, the write is lost.
//   - If Redis evicts the announcements, a live instance sends them again. The caches that a dead one had named are
//     cleared.
//   - If the group closes during a Write, further writes get [ErrClosed]. A supplied client must stay open until the
//     Write ends.
//   - A commit that the database completes more than 3 s after its client has died, or after the function has stopped
//     waiting for it, can come after the invalidation. Only Settle covers that.
//
// Several goroutines may use a Write's context. An inner Write that outlasts the outer one invalidates its own keys. An
// Update inside a Write releases its lock when it returns, so its function must still commit. An [Invalidator] and the
// write queue take no part in a Write, so call them after the commit.
//
// # Versions, locks and tokens
//
// An equal version is accepted. While Redis is down or full, an instance compares versions only with its own L1. A
// loaded row whose store in Redis times out is returned but not kept. If a load gives an older row than a stale entry,
// the entry is preferred. Redis remembers a version for one TTL beyond its entry, at least a minute and at most a day,
// unless it evicts it. A plain Delete does not stop a late Set, and neither does any call within a Write.
//
// Update's lock lasts 3 s or six Timeouts, and is renewed. A holder learns at its next renewal that it has lost the
// lock. An Update that fails invalidates its key, except with [ErrClosed].
//
// A token is signed and names no key. A gap in the log, or an empty restart of Redis, can make earlier tokens unusable.
// The first write of an [Invalidator] waits up to 1 s for the fleet to notice it.
//
// # Settling
//
// Settle is at most an hour. Clear counts as a write of every key, Invalidate as a write of the values with that tag,
// and a write of a key as one of the values derived from it. [RecentlyWritten] knows a key's tags and dependencies only
// while a tier still has its previous value. A warm-up waits until a Clear has settled. SoftTimeout and Revalidate do
// not apply to a stale value that was loaded within Settle of a write; it is served only once the load has failed.
//
// # Lag and checks
//
// [Result.Lag] is the time since the log was last read to its end, or the lag of a feed if that is longer. It grows
// while the link to Redis is cut or frozen, Redis refuses to give the log, the reader of the log is far behind, the
// process is paused, or lost writes are being replayed. It does not change [Result.Stale]. After a gap in the log, an
// entry that cannot be compared with Redis is served as stale.
//
// From a lag of 10 s, the entries in use are checked: loaded again in the background, without asking Redis. A key is in
// use if it was hit since its last check, at a lag of at least 5 s, even if it is a cached not-found. A hit on a
// derived value counts as a hit on all that it read, and each level can delay the first check by half a second. The
// loader's context has the values of a hit on the batch's most read key.
//
// A check that finds another row replaces the entry, and invalidates this instance's values that were derived from it.
// If only a feed has lag, it also invalidates the key for the whole fleet. A check that fails or is refused leaves the
// entry, and an error that IsFailure excuses removes it.
//
// A cache without Load or LoadMany checks with the function given to [Cache.GetOrLoad]. Unless RenewAhead is set, that
// caller waits up to 100 ms for the check, which is then cancelled, so set RenewAhead or Load for slower queries. An
// entry that only GetIfPresent reads cannot be checked in such a cache. The entries that it was derived from still are,
// with no context values.
//
// Past MaxLag, no tier answers, nor a cached not-found, the filter or a stale value. Readers of one key share a query
// that began at most MaxLag before they did, and instances share none. The loader's own reads of any cache load or fail
// too, and get no fallback. Each hit of a cache with MaxLag reads the clock.
//
// # Rebuilding the filter
//
// A Clear, a gap in the log or a loss of data in Redis starts a rebuild. So does a filter that is overfull, which then
// grows to twice the number of rows. Scheduled rebuilds wait while the level is warning or worse, and the others while
// it is error or worse. While builds fail, or one Clear follows another, the pause between builds grows to a minute.
//
// # The audit
//
// The audit makes at most 64 comparisons at once. It calls an entry wrong if the database has the same other row twice,
// 2 s apart, and the instance has received no write of the key in between.
//
// # Clocks
//
// If the instances' clocks differ, an entry lives longer or shorter by the difference, but at most one TTL beyond its
// life in Redis. Switches are ordered and expire by each instance's clock. Invalidation, leases and locks use no
// instance's clock. Just after a process has been paused for over a second, expired entries can be hits for a moment,
// unless they have an Expiry.
//
// # Internal bounds
//
//   - A cache has at most 16,384 loads and waits for leases. Further reads get [ErrUnavailable].
//   - A cache runs 256 background renewals, and starts an early one only below 128. A later read starts one that had no
//     room.
//   - A cache tracks 16,384 constantly written keys. Any further one gets a new load after each write.
//   - A cache tracks 32,768 keys for checks, and keeps the most read.
//   - A cache remembers about 260,000 keys that were written within Settle, and a group as many tags and dependencies
//     within Settle and LoadTimeout. Beyond that, other keys count as recently written too.
//   - An instance has an index of at most 4 million items from tags and dependencies to the values in use. Hits outside
//     it are slower.
//   - A Write announces 10,000 keys of a cache, and an instance 4 MiB in all. Beyond that it announces the cache's
//     Clear, which happens only if the process dies.
//   - A Redis shard has at most 262,144 commands or 256 MiB queued. Further reads are refused, and further writes go to
//     the outbox.
//   - The hot keys that an instance shares take at most 1 MiB, and each kind of [Warning] is logged at most once a
//     minute.
//   - [Group.Fleet] lists the last 200 silent instances. Each instance sends a report of about 300 bytes every 2 s.
//
// # Finding your way in the source
//
// A cache has three parts. The reader decides what each caller gets (reader.go,
// answer.go). The readers that miss a key share one call, and the loader takes it
// through Redis (fetch.go) and the database (database.go) and stores the result
// (fill.go); loader.go lists the steps. The writer runs this
// instance's writes, and applies those of the others (writer.go). While those, or a
// feed's (feeds.go), go unheard, entries in use are checked (checks.go) or not
// served at all (lag.go).
package tiered
