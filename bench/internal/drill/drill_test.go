package drill

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// brief makes a scenario last a second, and keeps a loaded machine from breaking a promise.
const brief = "-rate 300 -writes 100 -keys 20 -ttl 200ms -lead 300ms -fault 500ms -recovery 200ms -soak 3s -deadline 30s -redis-timeout 5s "

func drillWith(t *testing.T, c Contender, args string) (status int, output string) {
	redistest.Start(t).Kill() // skips the test where the command would fail for lack of Redis
	var out strings.Builder
	status = execute(t.Context(), append(strings.Fields(brief+args), "-out", t.TempDir()), []Contender{c}, &out, io.Discard)
	return status, out.String()
}

type getFunc = func(context.Context, int64) (Row, error)

// flawed is a cache that claims the promises, and reads as told.
func flawed(get func(Env) getFunc) Contender {
	return Contender{Name: "flawed", Bound: true, Open: func(env Env) (Instance, error) {
		return Instance{Get: get(env), Write: func(context.Context, Row) error { return nil }, Close: func() {}}, nil
	}}
}

func uncached(env Env) getFunc { return env.Load }

func TestEachBrokenPromiseFailsTheDrill(t *testing.T) {
	done := make(chan struct{})
	t.Cleanup(func() { close(done) })
	for _, tc := range []struct {
		broken, args string
		get          func(Env) getFunc
	}{
		{"wrong answers", "-scenario cold-start", func(env Env) getFunc {
			return func(ctx context.Context, id int64) (Row, error) { return env.Load(ctx, id^1) }
		}},
		{"wrong answers", "-scenario cold-start", func(Env) getFunc {
			return func(context.Context, int64) (Row, error) { return Row{}, tiered.ErrNotFound }
		}},
		{"wrong answers", "-scenario absent-flood", func(Env) getFunc {
			return func(_ context.Context, id int64) (Row, error) { return rowOf(id, 0), nil }
		}},
		{"overwritten value", "-scenario cold-start -fault 2s", func(Env) getFunc {
			return func(_ context.Context, id int64) (Row, error) { return rowOf(id, 0), nil }
		}},
		{"cached keys unanswered", "-scenario db-down -fault 2s", uncached},
		{"beyond the rate", "-scenario cold-start -budget 10", uncached},
		{"at once from an instance", "-scenario cold-start -concurrency 1 -db-latency 50ms", uncached},
		{"loads in a stampede", "-scenario stampede -db-conns 1000", uncached},
		{"answered in time", "-scenario brownout-contended -contention 100 -db-latency 50ms -deadline 100ms -lead 0 -fault 2s", uncached},
		{"not well by the end", "-scenario brownout -deadline 10ms -recovery 2s", uncached},
		{"goroutines from", "-scenario soak", func(env Env) getFunc {
			return func(ctx context.Context, id int64) (Row, error) {
				go func() { <-done }()
				return env.Load(ctx, id)
			}
		}},
		{"heap from", "-scenario soak", func(env Env) getFunc {
			var leak sync.Map
			return func(ctx context.Context, id int64) (Row, error) {
				leak.Store(new([64 << 10]byte), nil)
				return env.Load(ctx, id)
			}
		}},
	} {
		t.Run(tc.broken, func(t *testing.T) {
			status, output := drillWith(t, flawed(tc.get), tc.args)
			for line := range strings.Lines(output) {
				if status == broken && strings.HasPrefix(line, "BROKEN") && strings.Contains(line, tc.broken) {
					return
				}
			}
			t.Errorf("status %d, with:\n%s", status, output)
		})
	}
}

func TestTiercacheKeepsItsPromises(t *testing.T) {
	if status, output := drillWith(t, Tiercache(), "-scenario stampede,both-down,surge -fleet 2 -ttl 1s -budget 50"); status != passed {
		t.Errorf("status %d, with:\n%s", status, output)
	}
}

func TestAMissedTargetFailsOnlyAStrictDrill(t *testing.T) {
	const args = "-scenario redis-frozen -db-latency 20ms -concurrency 1000"
	for flag, want := range map[string]int{"": passed, " -strict": broken} {
		if status, output := drillWith(t, flawed(uncached), args+flag); status != want || !strings.Contains(output, "missed") {
			t.Errorf("%q: status %d, want %d and a miss, with:\n%s", flag, status, want, output)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{"-rate 0": "-rate is 0", "-scenario fire": `"fire"`, "surge": "-scenario", "-ttl 1ns": "-ttl"} {
		var complaint strings.Builder
		status := execute(t.Context(), strings.Fields(args), []Contender{Tiercache()}, io.Discard, &complaint)
		if status != couldNotRun || !strings.Contains(complaint.String(), want) {
			t.Errorf("%s: status %d, %q", args, status, complaint.String())
		}
	}
}

func TestTheChartIsWellFormedAndHasItsPanels(t *testing.T) {
	redistest.Start(t).Kill()
	dir := t.TempDir()
	execute(t.Context(), append(strings.Fields(brief), "-scenario", "cold-start", "-out", dir), []Contender{Tiercache()}, io.Discard, io.Discard)
	svg, err := os.ReadFile(filepath.Join(dir, "cold-start.svg"))
	if err = errors.Join(err, xml.Unmarshal(svg, new(struct{}))); err != nil {
		t.Fatal(err)
	}
	for _, label := range []string{"answered", "p99 latency", "database calls", "severe", "budget"} {
		if !strings.Contains(string(svg), label) {
			t.Errorf("the chart lacks %q", label)
		}
	}
}

func TestLatencyCountsFromWhenAReadWasDue(t *testing.T) {
	r := newRecord(Settings{}, plan{episodes: []episode{{to: time.Second}}, length: time.Second})
	r.addRead(0, 900*time.Millisecond, 901*time.Millisecond, answered, true)
	if got := r.inFault.latency.percentile(100); got < 900*time.Millisecond {
		t.Errorf("got %v", got)
	}
}
