package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCommand(t *testing.T) {
	server := redistest.Start(t)
	t.Setenv(urlVariable, server.URL())
	group, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: 3 * time.Second}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer group.Close()
	var version atomic.Int64
	users, err := tiered.New(group, tiered.Config[int64, int64]{
		Name: "users", TTL: time.Hour, Load: func(context.Context, int64) (int64, error) { return version.Load(), nil },
		Tags:   func(key, _ int64) []string { return []string{fmt.Sprint("user:", key), fmt.Sprint("team ", key%2)} },
		Settle: tiered.Off, // or a key that one case has invalidated is loaded again a second later, during another
	})
	must(t, err)
	must(t, group.LiftLevel(t.Context())) // waits for a heartbeat
	savedAs := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	saved := func(text string) string { return savedAs("keys.txt", text) }
	var long strings.Builder
	for key := 2502; key >= 2; key-- {
		fmt.Fprintln(&long, key)
	}

	for _, c := range []struct {
		name, args, stdin string
		code              int
		says, reloads     string
	}{
		{"arguments", "-cache users 1 3", "", 0, "Invalidated 2 keys of users.", "[1 3]"},
		{"negative key", "-cache users -- -1", "", 0, "Invalidated 1 key of", "[-1]"},
		{"file from Windows", "-cache users -file " + saved("\xff\xfe1\x00\r\x00\n\x00\r\x00\n\x00 \x002\x00"), "", 0, "2 keys", "[1 2]"},
		{"long input", "-cache users -file -", long.String(), 0, "2501 keys", "[2 3]"},
		{"bad line", "-cache users -file -", "1\n\n02\n3", 1, `line 3: tiered: invalid key "02": it must be written "2"`, "[1 3]"},
		{"empty file", "-cache users -file -", "\n", 1, "every line is blank", "[]"},
		{"missing file", "-cache users -file nowhere", "", 1, "nowhere", "[]"},
		{"clear", "-cache users -clear", "", 0, "Cleared users.", "[-1 1 2 3]"},
		{"tags", "-tags user:1 user:3 unused", "", 0, "Invalidated 3 tags in all caches.", "[1 3]"},
		{"file of tags", "-tags -file " + saved("\xef\xbb\xbfteam 0\r\n\r\n user:-1\r\n"), "", 0, "2 tags", "[-1 2]"},
		{"quoted tag", "-tags -file -", "user:1\n\"user:2\"", 1, `line 2: "\"user:2\"" is in quotes`, "[1]"},
		{"table", "-tags -file " + savedAs("tags.CSV", "user:1,Ada\nuser:2;\nuser:3"), "", 1, "line 2: \"user:2;\" has several columns", "[3]"},
		{"table of Redis keys", "-cache users -file " + savedAs("keys.csv", "tiercache:@users:1,Ada"), "", 1, "has several columns", "[]"},
		{"comma in a tag", "-tags -file " + saved("a,b"), "", 0, "1 tag", "[]"},
		{"long tag", "-tags -file -", "user:1\n" + strings.Repeat("x", 1025), 1, "line 2: tiered: invalid tag", "[1]"},
		{"tags of another prefix", "-prefix shop -tags user:1", "", 1, "check the prefix", "[]"},
		{"tags of a cache", "-cache users -tags user:1", "", 2, "no one cache", "[]"},
		{"no tags", "-tags", "", 2, "give one of tags", "[]"},
		{"misspelt cache", "-cache user 1", "", 1, `no cache "user"`, "[]"},
		{"other prefix", "-prefix shop -cache users 1", "", 1, "check the prefix", "[]"},
		{"flag after a key", "-cache users 1 -prefix shop", "", 2, "put flags first", "[]"},
		{"clear with keys", "-cache users -clear 1", "", 2, "give one of", "[]"},
		{"nothing to do", "-cache users", "", 2, "give one of", "[]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			keys := []int64{-1, 1, 2, 3}
			before, err := users.GetMany(t.Context(), keys)
			must(t, err)
			version.Add(1)
			var out strings.Builder
			if code := run(t.Context(), strings.Fields("-prefix tiercache "+c.args), strings.NewReader(c.stdin), &out, &out); code != c.code || !strings.Contains(out.String(), c.says) {
				t.Fatalf("exit code %d, want %d and %q:\n%s", code, c.code, c.says, &out)
			}
			// A newcomer's token covers the whole log.
			other, err := tiered.NewGroup(tiered.GroupConfig{Redis: plumbing.GroupOf(group).Redis, Logger: plumbing.GroupOf(group).Logger})
			must(t, err)
			defer other.Close()
			must(t, group.WaitFor(t.Context(), other.Token()))
			after, err := users.GetMany(t.Context(), keys)
			must(t, err)
			var reloads []int64
			for _, key := range keys {
				if after[key] != before[key] {
					reloads = append(reloads, key)
				}
			}
			if fmt.Sprint(reloads) != c.reloads {
				t.Errorf("keys %v were reloaded, want %s", reloads, c.reloads)
			}
		})
	}

	server.Kill()
	var out strings.Builder
	if code := run(t.Context(), []string{"-prefix", "tiercache", "-cache", "users", "1"}, nil, &out, &out); code != 1 || !strings.Contains(out.String(), "refused") {
		t.Errorf("without Redis, exit code %d:\n%s", code, &out)
	}
}

// A guessed prefix could be another service's, whose cache of that name would take the invalidation.
func TestPrefixIsRequired(t *testing.T) {
	server := redistest.Start(t)
	for _, args := range []string{"-cache users 1", "-cache users -clear", "-tags red", "-prefix= -cache users 1"} {
		var out strings.Builder
		if code := run(t.Context(), strings.Fields("-redis "+server.URL()+" "+args), nil, &out, &out); code != 2 || !strings.Contains(out.String(), "give -prefix") {
			t.Errorf("%s: exit code %d:\n%s", args, code, &out)
		}
	}
}
