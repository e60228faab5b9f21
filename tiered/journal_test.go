package tiered_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const journalKey = "tiercache:#{tiercache}:journal1:operators"

func journalOf(t *testing.T, g *tiered.Group) []tiered.JournalEntry {
	t.Helper()
	entries, err := g.Journal(t.Context())
	must(t, err)
	return entries
}

// story tells the entries in the order in which they happened.
func story(entries []tiered.JournalEntry) string {
	var lines []string
	for _, e := range slices.Backward(entries) {
		line := e.Message
		if e.Reason != "" {
			line += " (" + e.Reason + ")"
		}
		if e.Pending {
			line += ", pending"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func awaitStory(t *testing.T, g *tiered.Group, want string) {
	t.Helper()
	var got string
	defer func() { equal(t, "the journal", got, want) }()
	eventually(t, "the journal", func() bool {
		entries, err := g.Journal(t.Context())
		got = story(entries)
		return err == nil && got == want
	})
}

func TestJournalHasSwitchesTheirEndsAndClears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := alone(t, newDatabase().config()), t.Context()
		g := c.Group()
		must(t, g.SetLevel(ctx, degrade.Error, tiered.Switch{Reason: "migration", For: 7 * time.Minute}))
		must(t, g.SetRate(ctx, 0.01, tiered.Switch{For: time.Minute}))
		must(t, g.LiftRate(tiered.WithReason(ctx, "too low")))
		must(t, g.SetPassThrough(ctx, "rows", tiered.Switch{For: time.Minute}))
		time.Sleep(2 * time.Minute)
		must(t, g.SetPassThrough(ctx, "rows", tiered.Switch{}))
		must(t, g.Write(tiered.WithReason(ctx, "import"), c.Clear))
		must(t, c.Delete(ctx, "k"))
		wantMention(t, g.SetRate(ctx, -1, tiered.Switch{}), "rate")
		time.Sleep(time.Hour)

		entries := journalOf(t, g)
		equal(t, "the journal", story(entries), `The level switch is set to error for 7 min (migration)
The rate switch is set to 0.01 loads a second for 1 min
The rate switch is lifted (too low)
The pass-through switch for rows is set for 1 min
The pass-through switch for rows has ended
The pass-through switch for rows is set
Cache rows is cleared (import)
The level switch has ended (migration)`)
		first := entries[len(entries)-1]
		equal(t, "the first entry", fmt.Sprint(first.Action, first.Subject, first.Instance), "setlevel"+g.Instance())
		equal(t, "the time to its end", entries[0].At.Sub(first.At), 7*time.Minute)
	})
}

func TestEveryInstanceHasTheSameJournal(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase(), t.Context()
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	must(t, a.Group().SetStatic(ctx, "", tiered.Switch{Reason: "bad \xff import"}))
	equal(t, "entries that another instance has at once", len(journalOf(t, b.Group())), 1)
	stored := server.Client().HGetAll(ctx, journalKey).Val()
	golden := regexp.MustCompile(`^map\[\d{16}[A-Z2-7]{8}:\{"id":"\d{16}[A-Z2-7]{8}","at":"[^"]+Z","instance":"[^"]+","action":"set",` +
		`"subject":"static","message":"The static switch for all caches is set","reason":"bad \x{FFFD} import"\}\]$`)
	if !golden.MatchString(fmt.Sprint(stored)) {
		t.Fatalf("Redis has %v", stored)
	}
	must(t, b.Clear(ctx))
	inv, err := tiered.NewInvalidator(l2.Config{URL: "redis://" + server.Addr(), Prefix: "tiercache", Timeout: 5 * time.Second})
	must(t, err)
	must(t, inv.Clear(tiered.WithReason(ctx, "nightly"), "rows"))
	must(t, inv.Close())
	must(t, b.Group().LiftStatic(ctx, ""))
	must(t, b.Group().Close())
	must(t, server.Client().HSet(ctx, journalKey, "damaged", "{", "1600000000000000AAAAAAAA",
		`{"id":"1600000000000000AAAAAAAA","at":"2020-09-13T12:26:40Z","action":"set","subject":"rate","message":"Old","until":"2020-09-13T13:00:00Z"}`).Err())

	late := instance(t, server.Addr(), db.config())
	equal(t, "the journal", story(journalOf(t, late.Group())), "Old\nThe rate switch has ended\nThe static switch for all caches is set (bad \uFFFD import)\n"+
		"Cache rows is cleared\nCache rows is cleared by an Invalidator (nightly)\nThe static switch for all caches is lifted")
	equal(t, "the first instance's journal", fmt.Sprint(journalOf(t, a.Group())), fmt.Sprint(journalOf(t, late.Group())))
}

func TestJournalIsBoundedAndClearsDoNotPushSwitchesOut(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase(), t.Context()
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	for i := range 510 {
		must(t, []*cache{a, b}[i%2].Group().LiftRate(tiered.WithReason(ctx, fmt.Sprint(i))))
	}
	for i := range 1000 {
		must(t, a.Clear(tiered.WithReason(ctx, fmt.Sprint(i, strings.Repeat("x", 5000)))))
	}
	var entries []tiered.JournalEntry
	eventually(t, "the last clear", func() bool {
		entries = journalOf(t, b.Group())
		return strings.HasPrefix(entries[0].Reason, "999x")
	})
	equal(t, "entries", len(entries), 600)
	equal(t, "entries in Redis", server.Client().HLen(ctx, journalKey).Val()+server.Client().HLen(ctx, "tiercache:#{tiercache}:journal1:programs").Val(), 600)
	equal(t, "the oldest", entries[599].Reason, "10")
	equal(t, "the length of a reason", len(entries[0].Reason), tiered.MaxReasonBytes+len("…"))
}

func TestJournalFollowsAChangeThroughAnOutage(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase(), t.Context()
	link, err := faultproxy.Start(server.Addr())
	must(t, err)
	t.Cleanup(link.Close)
	a, b := instance(t, link.Addr(), db.config()), instance(t, server.Addr(), db.config())
	must(t, b.Group().LiftRate(ctx))
	journalOf(t, a.Group())

	link.Refuse()
	link.Cut()
	awaitRedis(t, a.Group(), false)
	wantErr(t, a.Group().SetBypassRedis(ctx, tiered.Switch{}), tiered.ErrPending)
	for range 3 {
		wantErr(t, a.Clear(ctx), tiered.ErrPending)
	}
	entries, err := a.Group().Journal(ctx)
	wantErr(t, err, tiered.ErrUnavailable)
	equal(t, "the journal", story(entries), "The rate switch is lifted\nThe bypass-redis switch is set, pending\nCache rows is cleared, pending")
	equal(t, "unconfirmed", story(a.Group().Stats().Unconfirmed), "The bypass-redis switch is set, pending")

	link.Accept()
	const whole = "The rate switch is lifted\nThe bypass-redis switch is set\nCache rows is cleared"
	awaitStory(t, b.Group(), whole)
	equal(t, "unconfirmed", len(a.Group().Stats().Unconfirmed), 0)

	server.Restore(nil) // Redis comes back empty, and nobody asks the first instance for the journal
	awaitStory(t, b.Group(), whole)

	must(t, server.Client().Set(context.Background(), journalKey, "of another type", 0).Err())
	journalOf(t, a.Group())
	awaitStory(t, b.Group(), whole)
}

func TestAClockThatRunsAheadDoesNotDisorderTheJournal(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase(), t.Context()
	ahead := fmt.Sprintf("%016d", time.Now().Add(time.Hour).UnixMicro())
	must(t, server.Client().HSet(ctx, "tiercache:#{tiercache}:state", "switch1:rate", ahead).Err())
	a, b := instance(t, server.Addr(), db.config()).Group(), instance(t, server.Addr(), db.config()).Group()
	must(t, a.LiftRate(ctx))
	must(t, a.SetPassThrough(ctx, "", tiered.Switch{}))
	must(t, b.LiftPassThrough(ctx, ""))
	equal(t, "the journal", story(journalOf(t, b)),
		"The pass-through switch for all caches is set\nThe pass-through switch for all caches is lifted\nThe rate switch is lifted")
}
