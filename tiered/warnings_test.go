package tiered_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// warning returns a cache's warning of the kind, and fails if it has none.
func warning(t *testing.T, warnings []tiered.Warning, kind string, words ...string) tiered.Warning {
	t.Helper()
	at := slices.IndexFunc(warnings, func(w tiered.Warning) bool { return w.Kind == kind })
	if at < 0 {
		t.Fatalf("no warning %s among %+v", kind, warnings)
	}
	for _, word := range words {
		wantMention(t, errors.New(warnings[at].Message), word)
	}
	return warnings[at]
}

// lines is a log that can be read while it is written, and held up.
type lines struct {
	open chan struct{} // if set, writes wait until it is closed

	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(line []byte) (int, error) {
	if l.open != nil {
		<-l.open
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lines) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}

func (l *lines) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func TestSoundCacheHasNoWarnings(t *testing.T) {
	c := alone(t, newDatabase("k", "v").config(staleForAnHour, func(c *config) { c.NotFoundTTL = tiered.Off }))
	expect(t, c, "k", "v", tiered.TierSource)
	wantErr(t, lookup(t, c, "absent").Err, tiered.ErrNotFound)
	must(t, c.Set(t.Context(), "k", "w"))
	equal(t, "warnings", len(c.Stats().Warnings)+len(c.Group().Stats().Warnings), 0)
}

func TestLoadsThatAreNotKeptAreWarnedOfOnceAMinute(t *testing.T) {
	slow := func(context.Context, string) (string, error) { time.Sleep(100 * time.Millisecond); return "v", nil }
	for name, c := range map[string]struct {
		kind   string
		change func(*config)
	}{
		"slower than its TTL": {"expired-on-arrival", func(c *config) { c.TTL, c.Load = 50*time.Millisecond, slow }},
		"past its Expiry":     {"expired-on-arrival", func(c *config) { c.Expiry = func(_, _ string) time.Time { return time.Unix(1, 0) } }},
		"TTLOf below zero":    {"expired-on-arrival", func(c *config) { c.TTLOf = func(_, _ string) time.Duration { return -time.Hour } }},
		"larger than L1":      {"too-large", func(c *config) { c.Cost = func(string) int64 { return 5 << 20 } }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log := new(lines)
				rows := newCache(t, newGroup(t, tiered.GroupConfig{Logger: log.logger()}), newDatabase("k", "v").config(c.change))
				for minute := 1; minute <= 2; minute++ {
					for range 100 {
						expect(t, rows, "k", "v", tiered.TierSource)
						synctest.Wait()
					}
					equal(t, "count", warning(t, rows.Stats().Warnings, c.kind, "Cache rows").Count, uint64(100*minute))
					equal(t, "log lines", log.count(c.kind), minute)
					time.Sleep(time.Minute)
				}
			})
		})
	}
}

func TestBlockedLoggerHoldsUpNoRead(t *testing.T) {
	server, db, log := redistest.Start(t), newDatabase("k", "v"), &lines{open: make(chan struct{})}
	open := sync.OnceFunc(func() { close(log.open) })
	defer open()
	g := newGroup(t, tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: patient}, Logger: log.logger()})
	c := newCache(t, g, db.config())
	awaitRedis(t, g, true)
	must(t, g.SetLevel(t.Context(), degrade.Warning, tiered.Switch{Reason: "a drill"}))
	server.Kill()
	wantErr(t, c.Delete(t.Context(), "k"), tiered.ErrPending)
	awaitRedis(t, g, false)
	expect(t, c, "k", "v", tiered.TierSource)
	db.fail(errDatabase)
	wantErr(t, lookup(t, c, "other").Err, errDatabase)

	open()
	eventually(t, "the lines that were held up", func() bool { return log.count("a drill") > 0 && log.count(errDatabase.Error()) > 0 })
}
