package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// shop is a fleet with the caches users and users2, which have string keys, and numbers.
type shop struct {
	*redistest.Server
	t             *testing.T
	users, users2 *tiered.Cache[string, string]
}

func startShop(t *testing.T) *shop {
	s := &shop{Server: redistest.Start(t), t: t}
	group, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Prefix: "shop", URL: s.URL(), Timeout: 3 * time.Second}, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = group.Close() })
	load := func(context.Context, string) (string, error) { return "row", nil }
	s.users, err = tiered.New(group, tiered.Config[string, string]{Name: "users", TTL: time.Hour, Load: load})
	must(t, err)
	s.users2, err = tiered.New(group, tiered.Config[string, string]{Name: "users2", TTL: time.Hour, Load: load})
	must(t, err)
	_, err = tiered.New(group, tiered.Config[int, string]{Name: "numbers", TTL: time.Hour, Load: func(context.Context, int) (string, error) { return "row", nil }})
	must(t, err)
	must(t, group.LiftLevel(t.Context())) // waits for a heartbeat
	return s
}

func (s *shop) store(keys ...string) {
	for _, key := range keys {
		must(s.t, s.users.Set(s.t.Context(), key, "row"))
	}
}

func (s *shop) redisKeys(pattern string) []string {
	keys, err := s.Client().Keys(s.t.Context(), pattern).Result()
	must(s.t, err)
	return keys
}

func (s *shop) wantEntries(cache string, want int) {
	s.t.Helper()
	// An invalidated key has the mark of its write for a moment.
	keys := slices.DeleteFunc(s.redisKeys("shop:@"+cache+":*"), func(key string) bool {
		return !entryformat.HasValue(s.Client().Get(s.t.Context(), key).Val())
	})
	if len(keys) != want {
		s.t.Errorf("Redis has %q, want %d keys", keys, want)
	}
}

// invalidate runs the command, which must exit with the code and say each of the texts.
func (s *shop) invalidate(args []string, stdin *strings.Reader, code int, says ...string) string {
	s.t.Helper()
	var out strings.Builder
	got := run(s.t.Context(), append([]string{"-redis", s.URL(), "-prefix", "shop", "-timeout", "3s"}, args...), stdin, &out, &out)
	for _, text := range says {
		if got != code || !strings.Contains(out.String(), text) {
			s.t.Errorf("exit code %d, want %d and %q:\n%.3000s", got, code, text, &out)
		}
	}
	return out.String()
}

func fileOf(cache string) []string { return []string{"-cache", cache, "-file", "-"} }

// numbered has n lines, each the format with its number.
func numbered(format string, n int) *strings.Reader {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", i+1)
	}
	return strings.NewReader(text.String())
}

func TestListingOfRedisKeysInvalidatesThisCachesKeys(t *testing.T) {
	s := startShop(t)
	must(t, s.users2.Set(t.Context(), "42", "row"))
	for _, format := range []string{"%[2]s", "%[2]q", "%d) %q"} {
		for _, asArguments := range []bool{false, true} {
			s.store("42", "red teapot", `café "noir"`, `"quoted"`, "shop:@users2:42")
			var lines []string
			for i, key := range s.redisKeys("*") {
				lines = append(lines, fmt.Sprintf(format, i+1, key))
			}
			args := fileOf("users")
			if asArguments {
				args = append([]string{"-cache", "users"}, lines...)
			}
			s.invalidate(args, strings.NewReader(strings.Join(lines, "\n")), 0,
				"Invalidated 5 keys of users. Redis had a value for 5.", fmt.Sprintf("Passed over %d unrelated Redis keys", len(lines)-5))
			s.wantEntries("users", 0)
			s.wantEntries("users2", 1)
		}
	}
	s.invalidate(fileOf("numbers"), strings.NewReader("shop:@numbers:1\nshop:@numbers:x"), 1, "Invalidated 1 key", `line 2: tiered: invalid key "x"`)
	s.invalidate([]string{"-cache", "users", "shop:@users2:42"}, nil, 1, `argument 1: "shop:@users2:42" is a Redis key, but not of this cache`)
}

func TestSaysHowManyKeysRedisHadAndShowsOneIfItHadNone(t *testing.T) {
	s := startShop(t)
	s.store("ada", "bob")
	s.invalidate(fileOf("users"), strings.NewReader("\nada,Ada\nbob,Bob"), 0, "Invalidated 2 keys of users. Redis had a value for none.", `line 2 was read as the key "ada,Ada"`)
	s.invalidate(fileOf("users"), strings.NewReader(`["ada","bob"]`), 0, "for none.", `line 1 was read as the key "[\"ada\",\"bob\"]"`)
	if out := s.invalidate(fileOf("users"), strings.NewReader("eve\nada"), 0, "Redis had a value for 1."); strings.Contains(out, "was read as") {
		t.Errorf("a key is in doubt though one was found:\n%s", out)
	}
}

// Most changed rows are not cached, so stopping would leave the few that are stale.
func TestUncachedKeysAreReportedEarlyAndDoNotStopTheCommand(t *testing.T) {
	s := startShop(t)
	s.store("2500")
	s.invalidate(fileOf("users"), numbered("%d", 2500), 0, `none of the first 1000 keys`, `line 1 was read as the key "1"`, "Invalidated 2500 keys of users. Redis had a value for 1.")
	s.wantEntries("users", 0)
}

func TestWrongFileFailsWithinAThousandLines(t *testing.T) {
	s := startShop(t)
	for format, says := range map[string]string{"%d,Ada": `line 1: tiered: invalid key "1,Ada"`, "shop:@users:%d": `line 1: "shop:@users:1" is a Redis key`} {
		file := numbered(format, 50_000)
		s.invalidate(fileOf("numbers"), file, 1, "first 1000 lines", says)
		if read := file.Size() - int64(file.Len()); read > 32<<10 {
			t.Errorf("it read %d bytes of lines like %s", read, format)
		}
	}
	s.invalidate(fileOf("numbers"), strings.NewReader(strings.Repeat("x\n", 999)+"1\n"+strings.Repeat("x\n", 2000)+"2"), 1, "Invalidated 2 keys", "skipped 2999")
}

func TestFailureToCountDoesNotStopTheInvalidation(t *testing.T) {
	s := startShop(t)
	s.store("ada")
	must(t, s.Client().Do(t.Context(), "acl", "setuser", "default", "-getrange").Err())
	s.invalidate([]string{"-cache", "users", "ada"}, nil, 0, "Invalidated 1 key of users. Redis could not say how many it had", "NOPERM")
	s.wantEntries("users", 0)
}
