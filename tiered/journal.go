package tiered

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/wire"
)

// JournalEntry is one thing that was done to a group. Its texts are cut at [MaxReasonBytes].
type JournalEntry struct {
	ID string `json:"id"`
	// At is on the clock of the instance.
	At time.Time `json:"at"`
	// Instance is where it was done. It is empty for a switch that has ended by itself.
	Instance string `json:"instance,omitempty"`
	// Client is set for a change through the admin API. It is the address that the request
	// came from, after any that the request itself has named in X-Forwarded-For.
	Client string `json:"client,omitempty"`
	// Action is "set", "lift" or "end" for a switch, or "clear". The admin API adds
	// "delete" for a key, "invalidate" for a tag, "warm-up", "resize", "rebuild" for a filter and "dismiss" for an instance.
	Action string `json:"action"`
	// Cache is empty if it concerns all caches.
	Cache string `json:"cache,omitempty"`
	// Subject is the switch's name as in [SwitchStatus], the key, the tag, the warm-up's source or the instance.
	Subject string `json:"subject,omitempty"`
	// Message says all that in a sentence.
	Message string `json:"message"`
	Reason  string `json:"reason,omitempty"`
	// Until is when a switch that was set is to end, if ever.
	Until time.Time `json:"until,omitzero"`
	// Pending is set while Redis has not confirmed the change, so that it may hold on Instance alone.
	Pending bool `json:"pending,omitempty"`
}

// Journal returns what was done to the group on any instance, newest first: each switch that was set, was lifted or has ended,
// each Clear, and each change through the admin API. It keeps the last 500 of those, and apart from them the last 100 Clears
// that programs made. Without Redis it is this instance's alone.
//
// Each call reads Redis. With an error, the result has the journal as it was last read, and this instance's
// own entries. If Redis loses the journal, each running instance puts its own entries back.
func (g *Group) Journal(ctx context.Context) ([]JournalEntry, error) {
	entries, err := g.journal.Read(ctx)
	if g.life.ended() {
		err = ErrClosed
	} else if err != nil {
		err = unavailable(fmt.Errorf("reading the journal: %w", err))
	}
	return journalEntries(entries), err
}

func journalEntries(entries []journal.Entry) []JournalEntry {
	converted := make([]JournalEntry, len(entries))
	for i, e := range entries {
		converted[i] = JournalEntry(e)
	}
	return converted
}

// WithReason returns a context that tells the journal why a cache is cleared or a switch is lifted. See [Group.Journal].
func WithReason(ctx context.Context, reason string) context.Context {
	cause := journal.CauseOf(ctx)
	cause.Reason = reason
	return journal.WithCause(ctx, cause)
}

// noteWrite adds a write to a journal. err is what the write has returned: nil or [ErrPending].
func noteWrite(ctx context.Context, j *journal.Journal, tier wire.Tier, e journal.Entry, err error) {
	var confirmed func() bool
	if redis, shared := tier.(wire.Redis); shared && errors.Is(err, ErrPending) {
		confirmed = func() bool { return redis.Status().Outbox == 0 }
	}
	j.Note(ctx, e, confirmed)
}

func clearEntry(cache string) journal.Entry {
	return journal.Entry{Action: journal.Clear, Cache: cache, Message: "Cache " + cache + " is cleared"}
}

// journalPlumbing implements [plumbing.Journal].
type journalPlumbing struct{ g *Group }

func (p journalPlumbing) Note(ctx context.Context, e journal.Entry, err error) {
	noteWrite(ctx, p.g.journal, p.g.redis, e, err)
}

func (p journalPlumbing) Send(ctx context.Context) { p.g.journal.Send(ctx) }
