// Package pgfeed invalidates caches from PostgreSQL's logical replication, so
// that they hear of every committed write, whoever made it.
//
// Every instance may run the feed. One reads the replication slot, and another
// takes over when it stops. The slot moves past a change only once Redis has
// confirmed its invalidations, so no fault loses one. Whenever the feed cannot show that
// it knows of every change, it clears the caches, and until it can, they have
// [tiered.Result.Lag]. It needs PostgreSQL 13 or later.
//
// The manual's docs/pgfeed.md is the introduction. This comment has the details that it leaves out.
//
// # Setting up PostgreSQL
//
// The feed needs a publication of its own, and for each table a replica identity that has the rules' columns. It reads
// the catalog, and advises only statements that keep the tables writable. Several statements come as one transaction,
// which gives up if one of them takes over a second, so that queries do not queue behind it. Making a large unlogged
// table logged takes longer and locks it throughout, so raise that timeout when the table can be out of use.
//
// Where no statement is safe, the error says why:
//
//   - The table needs REPLICA IDENTITY FULL, and another publication lists its columns. On PostgreSQL 18 the same holds
//     if it has a virtual column, or a stored one that another publication leaves out. Let the rules read only the
//     present identity, or ask that publication's owner.
//   - The table is unlogged, and would join another publication once logged. Ask that publication's owner.
//   - The publication's options must change, and it has other tables. Put a new name in [Config.Publication].
//   - The publication must change, another slot may read it, and it is not named like a slot that the feed already has.
//     Do the same.
//
// Later changes need the same care. Updates of a table with REPLICA IDENTITY FULL fail once it meets one of the
// conditions in the first item.
//
// A new partition inherits a primary key, but no other identity. If a partitioned table has no primary key, the feed
// therefore advises publishing each partition, and reports a fault for each new one.
//
// The feed's connections ignore the timeouts of the database and the role, and the parameters of a URL that only tune
// libpq, such as keepalives.
//
// # Spellings of a key
//
// A rule may get a row twice, as [Row] describes, and both keys are then invalidated. For types such as numeric and
// arrays, or if DateStyle or extra_float_digits is unusual, the feed asks the server for the second spelling, once for
// each batch of changes. [Keys] applies the cache's Normalize. Give the cache one if its loader finds a row by several
// spellings, as with citext.
//
// # When the feed clears
//
// Beside the causes in the manual, the feed clears after a failover even to a synchronised slot, when it meets another
// server, when the slot was moved by hand, and when three readers in a row have failed at the same place. In the last
// case it also replaces the slot. Without Redis the slot is temporary, so each restart clears. The feed tells a crash
// by the reset of pg_stat_archiver, so resetting that by hand while no feed runs clears too. If a transaction was
// writing to a table when that was published, its caches are cleared again when the transaction ends.
//
// Once in each [Config.CheckInterval], the feed takes a fingerprint of each table from the catalog. That covers its
// columns and their types, its partitions and children, its files, its row security, its place in the publication, and
// the settings of the database and the role. Any difference clears the table's caches, even if the migration has been
// undone since. Only this work is known to be harmless:
//
//   - VACUUM and ANALYZE, but not VACUUM FULL or CLUSTER, which look the same as a load into an unlogged table;
//   - indexes other than the replica identity, CREATE STATISTICS and comments;
//   - settings named *_timeout, *_mem, *_buffers, *_cost, enable_* or log_*;
//   - whatever is done to other tables;
//   - triggers, foreign keys, check constraints, storage parameters, and privileges on the whole table or its schema.
//     These can rewrite the table's row in the catalog. They do clear if that row then looks the same, as after a
//     repeated GRANT, or if no instance was reading the slot.
//
// # What the feed cannot see
//
// Clear the caches yourself after these, as after the changes that the manual names:
//
//   - The database or the role got another search_path, or other formats. The feed clears at once, but the loaders'
//     open connections keep the old settings, so clear again when they have been renewed.
//   - A partition or a child came and went between two fingerprints, or while no instance ran the feed.
//   - Row security was switched on and off again between two fingerprints, and the table's privileges or parameters
//     changed then too.
//   - A stopped server was copied, run and then replaced by the copy, and no instance read the slot in between.
//
// # Lag
//
// The reader reports its progress through Redis, so every instance has the feed's lag, even one that does not run it.
// Caches that are derived from the feed's caches have it too. A table whose changes the feed does not get, such as an
// unpublished child, gives lag within one CheckInterval. A feed that is behind or silent gives lag after two
// CheckIntervals and 1.5 s, so a shorter MaxLag acts only from then on. A fault that loses no change gives no lag.
// While a deploy is adding a rule, only the instances that have the rule know that the reader lacks it.
//
// On a quiet server the feed uses up a transaction ID, at most once in each CheckInterval, if the end of the WAL stays
// unflushed. That makes the server flush it.
//
// # The limit on the WAL
//
// A slot that falls behind by more than max_slot_wal_keep_size is lost. The feed then makes a new one and clears the
// caches. If the limit is removed while the feed runs, the feed reports a fault. It goes on reading a slot that it has,
// but creates none, not even a temporary one.
//
// # Synchronous standbys
//
// The feed never confirms a commit in a standby's place, even if synchronous_standby_names changes while it runs. It
// moves the slot only past commits that no longer wait for a standby. At all other times it reports no flush position,
// so its progress is in the column write_lsn of pg_stat_replication.
//
// While synchronous_standby_names is set, an open transaction that has written holds the slot's confirmed_flush_lsn
// back. Invalidations do not wait for it, but an instance that takes over meanwhile first repeats all changes since
// then. While the setting has "*" or "pgfeed", the slot does not move. A running feed then goes on invalidating, and
// reports a fault.
//
// # Tested versions
//
// The tests pass on Debian's PostgreSQL 15.18, and on conda-forge's 13.23, 17.10 and 18.6. They skip what a version
// lacks, such as synchronised slots before 17. To run them on another server, set TIERCACHE_POSTGRES_BIN to the
// directory of its programs.
//
// # Source files
//
//   - Settings: config.go, url.go, rule.go (from a row to keys or tags), route.go and row.go (what a rule can read).
//   - Checking PostgreSQL: setup.go (the server and the role), definition.go (the tables), publication.go, and
//     advice.go (the SQL that mends a fault).
//   - Becoming the reader: pgfeed.go (the loop on every instance), session.go (connections), standby.go (while another
//     reads), slot.go (creating, taking and replacing the slot) and handover.go (what one reader leaves in Redis for the next).
//   - A change, in order: stream.go receives it, decoder.go and relation.go turn it into rows, visibility.go waits until
//     queries see the commit, spelling.go gets the values that a query gives, batch.go runs the rules and invalidates, and
//     confirm.go advances the slot.
//   - What the stream does not say: history.go (a crash, a failover or a restore), check.go, inspection.go and
//     fingerprint.go (a migration), and writers.go (a write from before its table was followed).
//   - Lag, statistics and logging: progress.go and status.go.
package pgfeed
