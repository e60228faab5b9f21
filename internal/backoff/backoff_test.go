package backoff

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/guard"
)

var errRow = errors.New("cannot scan the row")

type rowID struct{ tenant, row int }

func itself(key rowID) rowID { return key }

// loader loads through a table and a real guard.
type loader struct {
	Table[rowID]
	source *guard.Source
}

func withLoader(t *testing.T, scenario func(*testing.T, *loader)) {
	synctest.Test(t, func(t *testing.T) {
		g, err := guard.New(degrade.Config{BreakerFailures: 1_000_000}, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		scenario(t, &loader{source: g.Source("rows", false)})
	})
}

func (l *loader) load(key rowID, query func() error) {
	ignore := func([]rowID, error) {}
	keys, _ := Screen(&l.Table, []rowID{key}, itself, ignore)
	if len(keys) == 0 {
		return
	}
	Load(&l.Table, keys, itself, Limits{Within: time.Second}, func(_ []rowID, past guard.KeyHistory) Result {
		permit, err := l.source.Acquire(context.Background(), guard.Request{History: past, Priority: guard.Patient})
		if err != nil {
			return Result{Err: err, Outcome: guard.Inconclusive}
		}
		defer permit.Release()
		result := Result{Err: query()}
		if result.Err != nil {
			result.Outcome = guard.Failed
		}
		result.History = permit.Record(result.Outcome)
		return result
	}, ignore)
}

func fails() error    { return errRow }
func succeeds() error { return nil }

func (l *loader) pause(key rowID) {
	l.load(key, fails)
	l.load(rowID{}, succeeds)
	l.load(key, fails)
}

func (l *loader) wantPaused(t *testing.T, want int) {
	t.Helper()
	if got := l.Paused(); got != want {
		t.Fatalf("%d keys are paused, want %d", got, want)
	}
}

func TestFloodOfFailingKeysIsBoundedAndForgotten(t *testing.T) {
	withLoader(t, func(t *testing.T, l *loader) {
		for row := range 100 {
			l.pause(rowID{1, row})
		}
		for row := range 5 * maxKeys {
			l.load(rowID{2, row}, fails)
		}
		if len(l.entries) != maxKeys {
			t.Errorf("the table has %d keys, want %d", len(l.entries), maxKeys)
		}
		l.wantPaused(t, 100)
		time.Sleep(keepFailed)
		if l.load(rowID{}, succeeds); l.occupied.Load() || l.entries != nil {
			t.Errorf("the table still has %d keys", len(l.entries))
		}
	})
}

func TestLoadThatAWriteOvertookPausesNothing(t *testing.T) {
	key := rowID{1, 1}
	for name, write := range map[string]func(*loader){"write": func(l *loader) { l.Written(key) }, "clear": (*loader).Clear} {
		t.Run(name, func(t *testing.T) {
			withLoader(t, func(t *testing.T, l *loader) {
				l.pause(key)
				l.wantPaused(t, 1)
				time.Sleep(minPause)
				l.load(key, func() error { write(l); return errRow })
				l.wantPaused(t, 0)
			})
		})
	}
}

func TestKeyThatLoadsAgainStartsAfresh(t *testing.T) {
	withLoader(t, func(t *testing.T, l *loader) {
		key := rowID{1, 1}
		l.pause(key)
		time.Sleep(minPause)
		l.load(key, succeeds)
		l.load(key, fails)
		l.load(key, fails)
		l.wantPaused(t, 0)
	})
}

func TestGoodKeyAllocatesNothing(t *testing.T) {
	withLoader(t, func(t *testing.T, l *loader) {
		keys, queries := []rowID{{2, 2}}, 0
		for _, when := range []string{"no key fails", "another key fails"} {
			allocations := testing.AllocsPerRun(100, func() {
				fail := func([]rowID, error) { t.Error("a good key failed") }
				rest, _ := Screen(&l.Table, keys, itself, fail)
				Load(&l.Table, rest, itself, Limits{}, func([]rowID, guard.KeyHistory) Result { queries++; return Result{} }, fail)
				l.Written(keys[0])
			})
			if allocations != 0 || queries == 0 {
				t.Errorf("while %s: %v allocations, in %d queries", when, allocations, queries)
			}
			l.pause(rowID{1, 1})
		}
	})
}
