package tiered

import "time"

// Verdict is what [Handle.Verify] has found out about a key.
type Verdict struct {
	Finding Finding
	// Source is the loader's answer now. It is nil if SourceErr is set, as by the loader, by the guard or to [ErrNoLoader].
	Source    *RowStatus
	SourceErr error
	// L1 is this instance's copy and L2 is Redis's. Each is nil if that tier has nothing to answer with.
	L1, L2 *VerifiedCopy
	// L2Err is why Redis could not be asked, or why its entry cannot be used.
	L2Err error
	// Filtered is set if the cache's filter turns the key away, so that a read finds no row without asking the loader.
	Filtered bool
	// Reads has the first 100 keys that the loader has just read from the group's caches, itself or through
	// their loaders, and MoreReads says whether there were others. Verify those to find which one is wrong.
	Reads     []CacheKey
	MoreReads bool

	// Writes has up to 20 of the log's records that concern the key, newest first: writes of the key and of the keys
	// that it was built from, invalidations of its tags, and clears. There is no log without Redis.
	Writes []LoggedWrite
	// WritesSince is the time of the oldest record that was searched, which is at most 100,000 records back, or what 2 s allow.
	WritesSince time.Time
	// WritesErr is why the log could not be searched to its start.
	WritesErr error
}

// Finding sums up a [Verdict].
type Finding string

// The findings.
const (
	// FoundSame means that each copy that could be read is what the loader gives.
	FoundSame Finding = "same"
	// FoundDifferent means that a fresh copy is not what the loader gives, or that the filter hides the row.
	FoundDifferent Finding = "different"
	// FoundStale means that only copies which are no longer fresh differ. Those are served only as stale.
	FoundStale Finding = "stale"
	// FoundBehind means that the loader has given an older version than a copy has, as it does from a replica
	// that lags, or if the row was restored or made again and the cache was not told.
	FoundBehind Finding = "behind"
	// FoundUncached means that neither tier has the key.
	FoundUncached Finding = "uncached"
	// FoundChanging means that the key was written or loaded anew during each of three tries, so the difference shows nothing.
	FoundChanging Finding = "changing"
	// FoundUnknown means that the loader gave no answer, or that L1 has no copy and Redis could not be read.
	FoundUnknown Finding = "unknown"
)

// RowStatus describes a value, or the answer that there is no such row.
type RowStatus struct {
	Found bool
	// Bytes estimates the memory that the value takes, by [Config.Cost] if that is set.
	Bytes int64
	// Version and Tags are what [Config.Version] and [Config.Tags] give for the value, and nil without those.
	Version *int64
	Tags    []string
	// BuiltFrom names the caches that its loader has read, at any depth.
	BuiltFrom []string
	// JSON is the value as encoding/json writes it, cut at 4 KiB. It is empty if the value has no such form.
	JSON string
}

// VerifiedCopy is one tier's entry beside the loader's answer.
type VerifiedCopy struct {
	CopyStatus
	RowStatus
	// EncodedBytes is the length of the value in Redis, and 0 for L1's copy.
	EncodedBytes int
	// Difference is empty if the copy is what the loader gives, or if that gave no answer. Otherwise it names the first
	// field that differs, such as "User.Roles[].Name", or is "existence" if only one of the two has a row.
	Difference string
}

// CacheKey is a key of one of a group's caches, as [Cache.FormatKey] writes it.
type CacheKey struct{ Cache, Key string }

// LoggedWrite is a record of the log that has invalidated a key.
type LoggedWrite struct {
	// At is on Redis's clock.
	At time.Time
	// Kind is "key" for a Set, Delete or Update, "tag" or "clear".
	Kind string
	// Instance has made the write. It starts with "+" for an [Invalidator]. For a clear it is empty: see [Group.Journal].
	Instance string
	// Cache and Key are the key's own, or those of one that it was built from. A clear has no Key, and no
	// Cache either if it was of all caches, as when Redis started empty or lost writes.
	Cache, Key string
	// Tag is empty for a tag that belongs to a value that this one was built from.
	Tag string
}
