package l2

import (
	"slices"
	"sort"
	"sync"
)

const (
	// journalBytes bounds the memory of the log, and unreadBytes that of our own appends until they are part of it.
	journalBytes, unreadBytes = 16 << 20, 4 << 20
	// entryOverhead is what an entry takes beside its text, with the slack of a growing slice.
	entryOverhead = 160
)

func (e logEntry) size() int { return entryOverhead + len(e.message) + len(e.version) }

// journal is the last stretch of the log that this instance has read, without a gap.
type journal struct {
	mu         sync.RWMutex // held for changes, so that WaitFor can read it without follower.mu
	missedUpTo string       // the end of the last gap
	entries    []logEntry
	bytes      int
	// whole is set while it starts where this instance joined, and so has all its writes.
	whole bool
}

func (j *journal) restart(whole bool, entries ...logEntry) {
	j.mu.Lock()
	j.entries, j.bytes, j.whole = nil, 0, whole
	j.mu.Unlock()
	for _, e := range entries {
		j.add(e)
	}
}

func (j *journal) miss(upTo string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.missedUpTo = upTo
}

func (j *journal) add(e logEntry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries, j.bytes = append(j.entries, e), j.bytes+e.size()
	for j.bytes > journalBytes && len(j.entries) > 1 {
		j.bytes -= j.entries[0].size()
		j.entries[0] = logEntry{}
		j.entries, j.whole = j.entries[1:], false
	}
}

// last is the zero entry before the first contact.
func (j *journal) last() logEntry {
	if len(j.entries) == 0 {
		return logEntry{}
	}
	return j.entries[len(j.entries)-1]
}

// upTo returns the index of the last entry that is not after id, or -1.
func (j *journal) upTo(id string) int {
	return sort.Search(len(j.entries), func(i int) bool { return idBefore(id, j.entries[i].id) }) - 1
}

// find returns the index of an entry with the same id and message, or -1.
func (j *journal) find(e logEntry) int {
	if i := j.upTo(e.id); i >= 0 && j.entries[i].id == e.id && j.entries[i].message == e.message {
		return i
	}
	return -1
}

func (j *journal) has(c checkpoint) bool {
	i := j.upTo(c.id)
	return i >= 0 && j.entries[i].digest() == c.digest
}

// cutAfter forgets the entries after index i.
func (j *journal) cutAfter(i int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.entries[i+1:] {
		j.bytes -= e.size()
	}
	j.entries = slices.Delete(j.entries, i+1, len(j.entries))
}

// unreadAppends are this instance's appends that it has yet to read back from the log.
type unreadAppends struct {
	mu      sync.Mutex // guards the rest
	batches []appended
	bytes   int
	count   uint64 // of all batches so far
}

// appended is what one script added. Its entries have no ids.
type appended struct {
	checkpoint
	sequence uint64
	entries  []logEntry
	bytes    int
	// forgotten is set if it also stands for earlier batches, whose entries did not fit.
	forgotten bool
}

func (u *unreadAppends) add(end checkpoint, entries []logEntry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count++
	batch := appended{checkpoint: end, sequence: u.count, entries: entries, bytes: entryOverhead}
	for _, e := range entries {
		batch.bytes += e.size()
	}
	u.batches, u.bytes = append(u.batches, batch), u.bytes+batch.bytes
	for u.bytes > unreadBytes && len(u.batches) > 1 {
		u.dropFirst()
		u.batches[0].forgotten = true
	}
}

func (u *unreadAppends) dropFirst() {
	u.bytes -= u.batches[0].bytes
	u.batches[0] = appended{}
	u.batches = u.batches[1:]
}

// last is the zero batch if there is none.
func (u *unreadAppends) last() appended {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.batches) == 0 {
		return appended{}
	}
	return u.batches[len(u.batches)-1]
}

// beyond returns the entries that follow the journal's, up to a batch's sequence number, and whether they are all there.
func (u *unreadAppends) beyond(j *journal, sequence uint64) (entries []logEntry, complete bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	complete = true
	for _, batch := range u.batches {
		if j.has(batch.checkpoint) {
			entries, complete = nil, true
			continue
		}
		if complete = complete && !batch.forgotten; batch.sequence <= sequence {
			entries = append(entries, batch.entries...)
		}
	}
	return entries, complete
}

// drop forgets the batches up to a sequence number and, unless it is empty, up to an id.
func (u *unreadAppends) drop(sequence uint64, id string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for len(u.batches) > 0 && u.batches[0].sequence <= sequence && (id == "" || !idBefore(id, u.batches[0].id)) {
		u.dropFirst()
	}
}
