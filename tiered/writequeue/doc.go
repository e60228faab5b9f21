// Package writequeue puts the concurrent writers of a cache's keys in order.
//
// Any instance enqueues a write in Redis. One consumer at a time applies each
// key's writes to the database, in order and at least once, and then updates the
// cache. Until then, reads return the earlier value. The queue is only as
// durable as its Redis, which must be version 7.0 or later.
//
// A cache has one queue. Send every write through it, or set the cache's Version. Calls of [Config.Apply] do not count
// towards the database's budget. Drain the queue before you change the value's type or the codec, since what it holds
// cannot be loaded again. It does not run on miniredis. The manual has its ACL in docs/deploying.md.
//
// # Order and takeover
//
// Keys are spread over [Config.Partitions], each with one consumer, which holds a lease. One instance may hold them
// all. When a consumer closes, another takes over within a tenth of [Config.Lease], and when it dies, after a whole
// one. The successor starts with the write that was under way, so Apply can get a write twice.
//
// A consumer that was paused past its lease has its context cancelled, and deletes the cache's entry. Its older value
// can show until then, or until the TTL ends if it dies in between. Only the database can refuse its statement. Store
// [Write.Sequence] with the row, keep it when you delete the row, update only where the stored sequence is lower, and
// return tiered.ErrOutdated if no row changed. The example does so. The sequence follows Redis's clock, so it keeps
// growing after a loss of data.
//
// To change the number of partitions, drain the queue, discard what is set aside, stop every instance, and delete the
// Redis key "<prefix>:#queue:{<cache>}:layout".
//
// # Errors of Set and Delete
//
// After [ErrFull], [ErrEvictable] or an invalid key or value, the write is not queued. After context.DeadlineExceeded
// it may be queued, but cannot arrive later unless Redis's clock goes back. After context.Canceled, or Redis's error
// following an unanswered try, it can arrive until [Config.Timeout], but never behind a later write from this instance.
//
// # Writes that keep failing
//
// If Apply does not return nil, the cache's entry is deleted. A failed write is retried and holds up its partition, as
// does an Apply that ignores its context. After [Config.MaxAttempts] it is set aside and logged, and later writes go
// on. Set [Config.IsTransient], or an outage of the database will set aside one write after another.
//
// [Queue.SetAside] lists these writes, which take up room until you discard them. Nothing puts one back, since it would
// be applied behind later writes. Alert when [Stats.SetAside] is above zero or [Stats.Oldest] grows.
//
// # Durability
//
// Give the queue a Redis of its own, with "appendonly yes". Every master's maxmemory-policy must be noeviction or
// volatile-*. The queue checks that once in each Lease, and refuses new writes until the check passes.
//
//   - A failover loses, without notice, the writes that the replica lacked, and those that the old master takes before
//     it learns of the failover. The settings min-replicas-to-write and min-replicas-max-lag bound the second kind. A
//     restart loses what was not on disk.
//   - After either, applied writes can come again, in order, and two consumers can overlap briefly. The sequence guards
//     against both.
//   - While a Cluster slot migrates, its partition may stand still, and calls wait within their deadlines.
//
// If no write may be lost, write to the database in the request.
//
// # Source files
//
//   - A write, in order: queue.go encodes it and picks its partition, producer.go sends it to Redis, consumer.go takes
//     it from there, apply.go takes it to the database and the cache, and consumer.go removes it, retries it or sets it
//     aside.
//   - Redis: scripts.go (the Lua), partition.go (the keys), message.go (a stored write), lease.go (one consumer for
//     each partition), call.go (retries) and fitness.go (the checks of the eviction policy and the layout).
//   - Settings are in config.go. Statistics, and the writes that were set aside, are in inspect.go.
package writequeue
