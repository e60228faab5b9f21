package changelog

import (
	"slices"
	"sort"
	"sync"
)

const (
	// tailBytes bounds the tail, and unreadBytes our own appends until they are part of it.
	tailBytes, unreadBytes = 16 << 20, 4 << 20
	// recordOverhead is what a record takes beside its text, with the slack of a growing slice.
	recordOverhead = 160
)

func (r Record) size() int { return recordOverhead + len(r.message) + len(r.version) }

// Tail is the last stretch of the log that this instance has read without a gap. If Redis loses
// writes, it shows which. A record in it is never overwritten, so a copy of a Tail is a snapshot.
type Tail struct {
	Records []Record
	// Whole is set while it starts where this instance joined, and so has all its writes.
	Whole bool

	missedUpTo ID // the end of the last gap
	bytes      int
	dropped    int // the bytes of text that the array still has before the start of Records
}

// Restart replaces all records by the given ones.
func (t *Tail) Restart(whole bool, records ...Record) {
	t.Records, t.bytes, t.Whole = nil, 0, whole
	for _, r := range records {
		t.add(r)
	}
}

func (t *Tail) add(r Record) {
	t.Records, t.bytes = append(t.Records, r), t.bytes+r.size()
	for t.bytes > tailBytes && len(t.Records) > 1 {
		t.bytes, t.dropped = t.bytes-t.Records[0].size(), t.dropped+len(t.Records[0].message)
		t.Records, t.Whole = t.Records[1:], false
	}
	if t.dropped > tailBytes/8 {
		t.Records, t.dropped = slices.Clone(t.Records), 0
	}
}

// CutAfter forgets the records after index i.
func (t *Tail) CutAfter(i int) { t.Restart(t.Whole, t.Records[:i+1]...) }

// Last is the zero record before the first contact.
func (t *Tail) Last() Record {
	if len(t.Records) == 0 {
		return Record{}
	}
	return t.Records[len(t.Records)-1]
}

// UpTo returns the index of the last record that is not after id, or -1.
func (t *Tail) UpTo(id ID) int {
	return sort.Search(len(t.Records), func(i int) bool { return id.Before(t.Records[i].ID) }) - 1
}

// Has reports whether the record at a position is in the tail.
func (t *Tail) Has(p Position) bool {
	i := t.UpTo(p.ID)
	return i >= 0 && t.Records[i].Digest() == p.Digest
}

// unreadAppends are this instance's appends that it has yet to read back. Redis may lose them before it does.
type unreadAppends struct {
	mu      sync.Mutex // guards the rest
	batches []appended
	bytes   int
	count   uint64 // of all batches so far
}

// appended is what one script added. Its records have no ids.
type appended struct {
	end     Position
	number  uint64
	records []Record
	bytes   int
	// afterForgotten is set if the batch before it was dropped for lack of memory.
	afterForgotten bool
}

func (u *unreadAppends) add(end Position, records []Record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count++
	batch := appended{end: end, number: u.count, records: records, bytes: recordOverhead}
	for _, r := range records {
		batch.bytes += r.size()
	}
	u.batches, u.bytes = append(u.batches, batch), u.bytes+batch.bytes
	for u.bytes > unreadBytes && len(u.batches) > 1 {
		u.dropFirstLocked()
		u.batches[0].afterForgotten = true
	}
}

func (u *unreadAppends) dropFirstLocked() {
	u.bytes -= u.batches[0].bytes
	u.batches[0], u.batches = appended{}, u.batches[1:]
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

// beyond returns the records of the wanted batches that come after the tail's, and whether none that does has been forgotten.
func (u *unreadAppends) beyond(t *Tail, wanted func(number uint64) bool) (records []Record, complete bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	complete = true
	for _, batch := range u.batches {
		if t.Has(batch.end) {
			records, complete = nil, true
		} else if complete = complete && !batch.afterForgotten; wanted(batch.number) {
			records = append(records, batch.records...)
		}
	}
	return records, complete
}

// drop forgets the batches up to a number, for as long as done holds for where they end.
func (u *unreadAppends) drop(upTo uint64, done func(end ID) bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for len(u.batches) > 0 && u.batches[0].number <= upTo && done(u.batches[0].end.ID) {
		u.dropFirstLocked()
	}
}
