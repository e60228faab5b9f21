package journal

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/switches"
)

// The actions, which tiered.JournalEntry describes.
const (
	Set        = "set"
	Lift       = "lift"
	End        = "end"
	Clear      = "clear"
	Delete     = "delete"
	Invalidate = "invalidate"
	WarmUp     = "warm-up"
	Resize     = "resize"
	Rebuild    = "rebuild"
	Dismiss    = "dismiss"
)

// Entry is a tiered.JournalEntry. Redis stores it as this JSON.
type Entry struct {
	ID       string    `json:"id"`
	At       time.Time `json:"at"`
	Instance string    `json:"instance,omitempty"`
	Client   string    `json:"client,omitempty"`
	Action   string    `json:"action"`
	Cache    string    `json:"cache,omitempty"`
	Subject  string    `json:"subject,omitempty"`
	Message  string    `json:"message"`
	Reason   string    `json:"reason,omitempty"`
	Until    time.Time `json:"until,omitzero"`
	Pending  bool      `json:"pending,omitempty"`
}

// The parts of the journal. Each has a limit of its own, so that a program that clears often does not push out what operators did.
const byOperator, byProgram = "operators", "programs"

var limits = map[string]int{byOperator: 500, byProgram: 100}

func (e *Entry) part() string {
	if e.Action == Clear && e.Client == "" {
		return byProgram
	}
	return byOperator
}

func newestFirst(a, b Entry) int { return cmp.Or(b.At.Compare(a.At), strings.Compare(b.ID, a.ID)) }

// bounded sorts entries, newest first, and drops those beyond the limits.
func bounded(entries []Entry) []Entry {
	slices.SortFunc(entries, newestFirst)
	counts := map[string]int{}
	return slices.DeleteFunc(entries, func(e Entry) bool {
		counts[e.part()]++
		return counts[e.part()] > limits[e.part()]
	})
}

// withEnds adds an entry for each switch that has run out before anyone changed it. entries are newest first.
// Ends are worked out and not stored, so that there is exactly one, however many instances were running at the time.
func withEnds(entries []Entry, now time.Time) []Entry {
	var ends []Entry
	changed := map[string]time.Time{} // when each switch was next set or lifted
	for _, e := range entries {
		if e.Action != Set && e.Action != Lift {
			continue
		}
		name := switches.For(e.Subject, e.Cache)
		if !e.Until.IsZero() && !e.Until.After(cmp.Or(changed[name], now)) {
			ends = append(ends, Entry{
				ID: e.ID + "-end", At: e.Until, Action: End, Cache: e.Cache, Subject: e.Subject,
				Message: switches.Label(name) + " has ended", Reason: e.Reason,
			})
		}
		changed[name] = e.At
	}
	return slices.SortedFunc(slices.Values(slices.Concat(entries, ends)), newestFirst)
}

// Cause says who has asked for a change, and why.
type Cause struct{ Client, Reason string }

type causeKey struct{}

// WithCause returns a context whose changes are noted with the cause.
func WithCause(ctx context.Context, cause Cause) context.Context {
	return context.WithValue(ctx, causeKey{}, cause)
}

// CauseOf returns the zero Cause for a context that has none.
func CauseOf(ctx context.Context) Cause {
	cause, _ := ctx.Value(causeKey{}).(Cause)
	return cause
}
