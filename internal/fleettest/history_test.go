package fleettest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// event is a read or a write of one key by one instance.
type event struct {
	what       string
	write      bool
	instance   int
	row        // for a read that found nothing, the newest deletion that it can have seen
	start, end time.Duration
	err        error
	hit        bool   // the read was answered from L1 as fresh
	losses     uint64 // how many the instance had noticed when a read began
}

// rewind is a restart of Redis from a backup, which loses confirmed writes.
type rewind struct {
	at       time.Duration
	versions map[int]int64 // the database's, when the backup was made
	losses   []uint64      // how many each instance had noticed before
}

// history is what happened since the fleet last agreed with the database.
type history struct {
	began  time.Time
	agreed map[int]int64
	// settling is for how long after a write a hit may have a replica's older row. It is 0 if no load can see one.
	settling time.Duration

	mu     sync.Mutex // guards the rest
	events []event
	faults []string
	rewind *rewind
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) add(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e.end = h.now()
	h.events = append(h.events, e)
}

func (h *history) noteFault(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults = append(h.faults, fmt.Sprintf("%12v %s", h.now(), fmt.Sprintf(format, args...)))
}

// oldestAllowed is the promise that a write wins: a read gets nothing older than
// what the fleet agreed on, or than a write that had returned on its instance.
// Writes that Redis lost count again once the instance has noticed the loss. With a lagging
// replica a write binds only once it has settled, and only hits, since a load can take any time.
func (h *history) oldestAllowed(read event) int64 {
	if r := h.rewind; r != nil && read.end >= r.at && read.losses <= r.losses[read.instance] {
		return r.versions[read.Key]
	}
	oldest := h.agreed[read.Key]
	for _, w := range h.events {
		binds := w.write && !errors.Is(w.err, tiered.ErrOutdated) && !errors.Is(w.err, tiered.ErrClosed)
		if binds && w.instance == read.instance && w.Key == read.Key && w.end+h.settling < read.start && (h.settling == 0 || read.hit) {
			oldest = max(oldest, w.Version)
		}
	}
	return oldest
}

// check returns the first read that broke the promise.
func (h *history) check() error {
	for _, e := range h.events {
		if e.write {
			continue
		}
		if oldest := h.oldestAllowed(e); e.Version < oldest {
			return fmt.Errorf("a write did not win: instance %d read version %d of key %d at %v, after version %d\n%s",
				e.instance, e.Version, e.Key, e.start, oldest, h.about(e.Key))
		}
	}
	return nil
}

// about lists the faults, a key's writes, and the reads of it whose answer was new to their instance.
func (h *history) about(key int) string {
	var text strings.Builder
	last := map[int]row{}
	for _, e := range h.events {
		if seen, ok := last[e.instance]; e.Key != key || !e.write && ok && seen == e.row {
			continue
		}
		if !e.write {
			last[e.instance] = e.row
		}
		fmt.Fprintf(&text, "%12v to %12v instance %d %s version %d: %v\n", e.start, e.end, e.instance, e.what, e.Version, e.err)
	}
	return text.String() + strings.Join(h.faults, "\n")
}

func TestCheckerAllowsForSettling(t *testing.T) {
	write := event{write: true, row: row{Version: 5}, start: 10, end: 20}
	for read, wrong := range map[event]bool{{start: 120, hit: true}: false, {start: 121, hit: true}: true, {start: 121}: false} {
		h := history{settling: 100, events: []event{write, read}}
		if err := h.check(); (err != nil) != wrong {
			t.Errorf("%+v: got %v", read, err)
		}
	}
}

func TestCheckerTellsRightFromWrong(t *testing.T) {
	write := event{write: true, row: row{Version: 5}, start: 10, end: 20}
	outdated := write
	outdated.err = tiered.ErrOutdated
	restored := &rewind{at: 25, versions: map[int]int64{0: 1}, losses: []uint64{0, 0}}
	for name, c := range map[string]struct {
		write, read event
		rewind      *rewind
		wrong       bool
	}{
		"old value after the write":      {write, event{row: row{Version: 4}, start: 21, end: 30}, nil, true},
		"old value during the write":     {write, event{row: row{Version: 4}, start: 19, end: 30}, nil, false},
		"old value on another instance":  {write, event{instance: 1, row: row{Version: 4}, start: 21, end: 30}, nil, false},
		"older than the fleet agreed on": {write, event{instance: 1, row: row{Version: 2}, start: 21, end: 30}, nil, true},
		"old value after ErrOutdated":    {outdated, event{row: row{Version: 4}, start: 21, end: 30}, nil, false},
		"old not-found":                  {write, event{row: row{Version: 4}, start: 21, end: 30, err: tiered.ErrNotFound}, nil, true},
		"before a loss":                  {write, event{row: row{Version: 4}, start: 21, end: 24}, restored, true},
		"before a loss is noticed":       {write, event{row: row{Version: 1}, start: 26, end: 30}, restored, false},
		"older than the backup":          {write, event{row: row{Version: 0}, start: 26, end: 30}, restored, true},
		"after a loss is noticed":        {write, event{row: row{Version: 4}, start: 26, end: 30, losses: 1}, restored, true},
	} {
		h := history{agreed: map[int]int64{0: 3}, events: []event{c.write, c.read}, rewind: c.rewind}
		if err := h.check(); (err != nil) != c.wrong {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
