package warmup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// people is a cache with string keys and a row for each of the given ones.
func people(t *testing.T, group tiered.GroupConfig, name string, keys ...string) *tiered.Cache[string, string] {
	rows := map[string]string{}
	for _, key := range keys {
		rows[key] = "row"
	}
	return newCache(t, group, tiered.Config[string, string]{
		Name: name, TTL: time.Hour, MaxEntries: 10_000,
		Load: func(_ context.Context, key string) (string, error) {
			if row, ok := rows[key]; ok {
				return row, nil
			}
			return "", tiered.ErrNotFound
		},
	})
}

// numbered has n lines, each the format with its number.
func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", i+1)
	}
	return text.String()
}

func saved(t *testing.T, text string) warmup.Source {
	path := filepath.Join(t.TempDir(), "keys")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return warmup.File(path)
}

func wantFailure(t *testing.T, r *warmup.Runner, source warmup.Source, says string) warmup.Progress {
	t.Helper()
	p, err := r.Run(t.Context(), warmup.Request{Source: source})
	equal(t, "state", p.State, warmup.Failed)
	wantText(t, fmt.Sprint(err), says)
	return p
}

func TestRunThatFindsNothingFailsAndShowsALine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := people(t, alone, "users", "ada", "bob")
		r := newRunner(t, c, warmup.Config{})
		for text, says := range map[string]string{
			"\nada,Ada\nbob,Bob\n":      `line 2: "ada,Ada" has no row`,
			"ada\tAda\nada\tAda\n":      `line 1: "ada\tAda" has no row`,
			`["ada","bob"]`:             `line 1: "[\"ada\",\"bob\"]" has no row`,
			"[\n \"ada\",\n \"bob\"\n]": `line 1: "[" has no row`,
			"shop:@users:ada":           `line 1: "shop:@users:ada" has no row`, // a group without Redis has no Redis keys
		} {
			wantFailure(t, r, warmup.Text([]byte(text)), says)
		}
		wantFailure(t, r, warmup.Slice(c, []string{"eve"}), `line 1: "eve" has no row`)
		wantCounts(t, warm(t, c, warmup.Slice(c, nil)), counts{State: warmup.Done})
		wantCounts(t, warm(t, c, warmup.Text([]byte("eve\nada"))), counts{State: warmup.Done, Total: 2, Loaded: 1, Absent: 1, Resident: 1})
	})
}

// Nobody wrote the hot set, so nobody could correct it.
func TestHotKeysWhoseRowsHaveGoneAreNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gone := false
		c := (&database{during: func(context.Context, int64, []int) error {
			if gone {
				return tiered.ErrNotFound
			}
			return nil
		}}).cache(t, alone, oneByOne)
		_, err := c.Get(t.Context(), 1)
		must(t, err)
		gone = true
		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Reload: true})
		must(t, err)
		wantCounts(t, p, counts{State: warmup.Done, Total: 1, Absent: 1})
	})
}

func TestWrongFileFailsWithinAThousandLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := numbered("%d,Ada", 5000)
		for _, source := range []warmup.Source{saved(t, table), warmup.Text([]byte(table))} {
			p := wantFailure(t, newRunner(t, new(database).cache(t, alone), warmup.Config{}), source, `first 1000 lines; line 1: tiered: invalid key: "1,Ada"`)
			wantCounts(t, p, counts{State: warmup.Failed, Total: 5000, Invalid: 1000, Skipped: 4000})
			p = wantFailure(t, newRunner(t, people(t, alone, "users", "1"), warmup.Config{}), source, `first 1000 lines; line 1: "1,Ada" has no row`)
			wantCounts(t, p, counts{State: warmup.Failed, Total: 5000, Absent: 1000, Skipped: 4000})
		}
	})
}

func TestRunGoesOnOnceItHasFoundAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := people(t, alone, "users", "1000", "3000")
		wantCounts(t, warm(t, c, saved(t, numbered("%d", 3000))), counts{State: warmup.Done, Total: 3000, Loaded: 2, Absent: 2998, Resident: 2})

		// The one key is still loading when the thousandth line has been read.
		slow := (&database{during: taking(time.Second)}).cache(t, alone)
		p := warm(t, slow, saved(t, "1\n"+numbered("x%d", 2000)+"2"))
		wantCounts(t, p, counts{State: warmup.Done, Total: 2002, Loaded: 2, Invalid: 2000, Resident: 2})
	})
}

func TestKeysFromAProgramMayStartWithAnyNumberOfAbsentOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := people(t, alone, "users", "2000")
		p := warm(t, c, warmup.Slice(c, strings.Fields(numbered("%d", 2000))))
		wantCounts(t, p, counts{State: warmup.Done, Total: 2000, Loaded: 1, Absent: 1999, Resident: 1})
	})
}

// A total would mean that the whole file was read, though the run needs only its start.
func TestLongFileIsNotCountedBeforeLoading(t *testing.T) {
	text := numbered("%d", 1000) + strings.Repeat(strings.Repeat("9", 1023)+"\n", 9<<10)
	for _, source := range []warmup.Source{saved(t, text), warmup.Text([]byte(text))} {
		p := warm(t, new(database).cache(t, alone, holding(100)), source)
		wantCounts(t, p, counts{State: warmup.Full, Loaded: 100, Skipped: p.Skipped, Resident: 100})
	}
}
