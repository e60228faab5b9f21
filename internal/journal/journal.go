// Package journal records what operators did to a group: its switches, its clears, and the changes made through the admin API.
//
// Each instance remembers its own entries and gives them to Redis, again if Redis has lost them. Without Redis they are the whole journal.
package journal

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// MaxTextBytes is the length at which an entry's reason, subject and message are cut.
	MaxTextBytes = 1024
	// sendEvery spaces out the background's tries, and the entries of a program that clears all the time.
	sendEvery = time.Second
	// lastSendWait bounds what the journal adds to Close when Redis does not answer.
	lastSendWait = 250 * time.Millisecond
)

// Journal is one instance's part of the journal.
type Journal struct {
	instance string
	store    wire.JournalStore // nil without Redis
	due      wait.Bell

	mu       sync.Mutex // guards the rest
	own      []*ownEntry
	lastRead []Entry
}

type ownEntry struct {
	Entry
	confirmed func() bool // set while the entry is pending
	sent      bool        // Redis has it as it is now
}

// New returns an empty journal, which is this instance's alone until Use is called.
func New(instance string) *Journal { return &Journal{instance: instance, due: wait.NewBell()} }

// Use shares the journal through Redis. Call it before the first entry, and then run KeepSending.
func (j *Journal) Use(store wire.JournalStore) { j.store = store }

// Note adds an entry, with the cause that ctx has. It does not wait for Redis. If Redis
// has yet to confirm the change itself, confirmed says when it has; otherwise it is nil.
func (j *Journal) Note(ctx context.Context, e Entry, confirmed func() bool) {
	cause := CauseOf(ctx)
	e.Instance, e.Client, e.Pending = j.instance, cause.Client, confirmed != nil
	e.Reason, e.Subject, e.Message = cut(cmp.Or(e.Reason, cause.Reason)), cut(e.Subject), cut(e.Message)
	e.At, e.Until = cmp.Or(e.At, time.Now()).UTC().Truncate(time.Microsecond), e.Until.UTC()

	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.own) > 0 {
		last := j.own[len(j.own)-1]
		if e.part() == byProgram && last.Pending && last.Message == e.Message && last.Reason == e.Reason {
			return // a program tries a clear again until Redis confirms it
		}
		// The order must not depend on the clock's resolution. An entry that is further ahead is a switch that has
		// overruled one from a clock that runs ahead, and must not take the later entries with it.
		if ahead := last.At.Sub(e.At); ahead >= 0 && ahead < time.Millisecond {
			e.At = last.At.Add(time.Microsecond)
		}
	}
	e.ID = fmt.Sprintf("%016d%s", e.At.UnixMicro(), rand.Text()[:8])
	j.own = append(j.own, &ownEntry{Entry: e, confirmed: confirmed})
	if same := j.ownWhereLocked(func(o *ownEntry) bool { return o.part() == e.part() }); len(same) > limits[e.part()] {
		j.own = slices.DeleteFunc(j.own, func(o *ownEntry) bool { return o == same[0] })
	}
	j.due.Ring()
}

// cut also replaces what is not UTF-8, as JSON would, so that an entry is the same before and after Redis.
func cut(text string) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) > MaxTextBytes {
		return strings.ToValidUTF8(text[:MaxTextBytes], "") + "…"
	}
	return text
}

// ownWhereLocked returns the wanted entries of this instance, oldest first, after it has looked which are no longer pending.
func (j *Journal) ownWhereLocked(wanted func(*ownEntry) bool) (those []*ownEntry) {
	for _, o := range j.own {
		if o.Pending && o.confirmed() {
			o.Pending, o.confirmed, o.sent = false, nil, false
		}
		if wanted(o) {
			those = append(those, o)
		}
	}
	return those
}

// Pending returns this instance's entries whose changes Redis has yet to confirm, oldest first. It leaves out programs' clears.
func (j *Journal) Pending() (entries []Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, o := range j.ownWhereLocked(func(o *ownEntry) bool { return o.Pending && o.part() == byOperator }) {
		entries = append(entries, o.Entry)
	}
	return entries
}

// Resend has all of this instance's entries sent again. Call it when Redis may have lost them.
func (j *Journal) Resend() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, o := range j.own {
		o.sent = false
	}
	j.due.Ring()
}

// KeepSending runs until ctx ends, and then tries once more.
func (j *Journal) KeepSending(ctx context.Context) {
	for wait.Until(ctx, j.due) {
		if !j.Send(ctx) {
			j.due.Ring()
		}
		if !wait.Sleep(ctx, sendEvery) {
			break
		}
	}
	last, cancel := context.WithTimeout(context.Background(), lastSendWait)
	defer cancel()
	j.Send(last)
}

// Send gives Redis the entries that it lacks, and reports whether all are there for good. Redis's tier counts and logs any error.
func (j *Journal) Send(ctx context.Context) (done bool) {
	if j.store == nil {
		return true
	}
	done = j.sendPart(ctx, byOperator)
	return j.sendPart(ctx, byProgram) && done
}

func (j *Journal) sendPart(ctx context.Context, part string) (done bool) {
	j.mu.Lock()
	unsent := j.ownWhereLocked(func(o *ownEntry) bool { return !o.sent && o.part() == part })
	records := make([]wire.JournalRecord, len(unsent))
	for i, o := range unsent {
		text, _ := json.Marshal(o.Entry) // fails only for a year beyond 9999, which no duration reaches
		records[i] = wire.JournalRecord{ID: o.ID, Text: string(text), Provisional: o.Pending}
	}
	j.mu.Unlock()
	if len(records) > 0 && j.store.StoreJournal(ctx, part, limits[part], records) != nil {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, o := range unsent {
		o.sent = o.Pending == records[i].Provisional
	}
	return len(j.ownWhereLocked(func(o *ownEntry) bool { return (o.Pending || !o.sent) && o.part() == part })) == 0
}

// Read returns the journal, newest first. With an error it has what Redis gave last, and this instance's own entries.
func (j *Journal) Read(ctx context.Context) (_ []Entry, err error) {
	var stored []Entry
	if j.store != nil {
		stored, err = j.readStore(ctx)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.lastRead = stored
	}
	byID := map[string]Entry{}
	for _, e := range j.lastRead {
		byID[e.ID] = e
	}
	missing := map[string]*ownEntry{}
	for _, o := range j.ownWhereLocked(func(*ownEntry) bool { return true }) {
		if _, has := byID[o.ID]; !has {
			missing[o.ID] = o
		}
		byID[o.ID] = o.Entry
	}
	entries := bounded(slices.Collect(maps.Values(byID)))
	for _, e := range entries {
		if o := missing[e.ID]; o != nil { // Redis may have evicted the journal, which nothing else would show
			o.sent = false
			j.due.Ring()
		}
	}
	return withEnds(entries, time.Now()), err
}

func (j *Journal) readStore(ctx context.Context) (entries []Entry, err error) {
	texts, err := j.store.ReadJournal(ctx, byOperator, byProgram)
	for _, text := range texts {
		var e Entry
		if json.Unmarshal([]byte(text), &e) == nil && e.ID != "" {
			entries = append(entries, e)
		}
	}
	return entries, err
}
