package warmup_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func words(t *testing.T) *tiered.Cache[string, string] {
	return newCache(t, alone, tiered.Config[string, string]{Name: "words", TTL: time.Hour, MaxEntries: 100, Load: echo})
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	must(t, err)
	equal(t, "fixtures", len(paths), 10)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			must(t, err)
			for _, source := range []warmup.Source{warmup.File(path), warmup.Text(text)} {
				c := words(t)
				wantCounts(t, warm(t, c, source), counts{State: warmup.Done, Total: 4, Loaded: 4, Resident: 4})
				for _, key := range []string{"user:1", "café", "red teapot", "42"} {
					equal(t, key+" is resident", plumbing.CacheOf(c).Resident(key), true)
				}
			}
		})
	}
}

func TestLineThatIsNoKeyIsReportedWithItsNumber(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		// The blank lines put a line end across each boundary of the reader's buffer.
		lines := "id\n" + strings.Repeat("\n", 5001) + "1\n2.5\ncaf\xe9\n3\x00\n" + strings.Repeat("9", tiered.MaxKeyBytes+1) + "\n4"
		for _, shift := range []string{"", " "} {
			c := new(database).cache(t, alone, holding(100))
			p := warm(t, c, warmup.Text([]byte(shift+strings.ReplaceAll(lines, "\n", end))))
			wantCounts(t, p, counts{State: warmup.Done, Total: 7, Loaded: 2, Invalid: 5, Resident: 2})
			for i, want := range []warmup.Problem{
				{Line: 1, Error: `"id" is no int`},
				{Line: 5004, Error: `"2.5" is no int`},
				{Line: 5005, Error: "not UTF-8"},
				{Line: 5006, Error: "not UTF-8"},
				{Line: 5007, Error: "the limit is 16384"},
			} {
				equal(t, "line", p.Problems[i].Line, want.Line)
				wantText(t, p.Problems[i].Error, want.Error)
			}
		}
	}
}

func TestWhatIsNoKeyFileFailsTheRun(t *testing.T) {
	r := newRunner(t, words(t), warmup.Config{})
	_, err := r.Run(t.Context(), warmup.Request{Source: warmup.File(filepath.Join(t.TempDir(), "missing"))})
	wantErr(t, err, fs.ErrNotExist)
	for cause, source := range map[string]warmup.Source{
		"line 2 is longer than 128 KiB": warmup.Text([]byte("a\n" + strings.Repeat("b", 2<<20))),
		"every line is blank":           warmup.Text([]byte("\xef\xbb\xbf \r\n")),
		"directory":                     warmup.File(t.TempDir()),
	} {
		p, _ := r.Run(t.Context(), warmup.Request{Source: source})
		equal(t, "state", p.State, warmup.Failed)
		wantText(t, p.Error, cause)
	}
}

func TestFileIsReadAnewForEachRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	c, source := words(t), warmup.File(path)
	for _, key := range []string{"a", "b"} {
		must(t, os.WriteFile(path, []byte(key), 0o600))
		warm(t, c, source)
		equal(t, key+" is resident", plumbing.CacheOf(c).Resident(key), true)
	}
}

func TestSourceInWhichNothingIsAKeyIsNotWarm(t *testing.T) {
	for name, text := range map[string]string{
		"a header alone":       "id\n",
		"a table":              "id,name\n1,tea\n2,jam\n",
		"UTF-16 with no mark":  "1\x00\n\x002\x00\n\x00",
		"a list with no lines": "1, 2, 3",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRunner(t, new(database).cache(t, alone), warmup.Config{Source: warmup.Text([]byte(text))})
				synctest.Wait()
				status := r.Status()
				equal(t, "state", status.Progress.State, warmup.Failed)
				wantText(t, status.Progress.Error, "line 1: ")
				equal(t, "warm or ready", status.Warm || status.Ready, false)
			})
		})
	}
}
