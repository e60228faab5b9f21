package writequeue_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// dump prints the queue's keys, with what differs from run to run masked.
func (f *fleet) dump() string {
	ctx, client := f.Context(), f.server.Client()
	keys, err := client.Keys(ctx, "shop:#queue:*").Result()
	f.must(err)
	slices.Sort(keys)
	var out strings.Builder
	for _, key := range keys {
		kind := client.Type(ctx, key).Val()
		fmt.Fprintf(&out, "%s %s ttl=%d\n", key, kind, client.TTL(ctx, key).Val())
		switch kind {
		case "string":
			fmt.Fprintf(&out, "  %s\n", client.Get(ctx, key).Val())
		case "hash":
			fields := client.HGetAll(ctx, key).Val()
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				fmt.Fprintf(&out, "  %s: %q\n", name, fields[name])
			}
		case "stream":
			entries, err := client.Do(ctx, "xrange", key, "-", "+").Slice()
			f.must(err)
			for _, entry := range entries {
				fmt.Fprintf(&out, "  %q\n", entry)
			}
		}
	}
	text := out.String()
	for mask, pattern := range map[string]string{"ID": `\b\d{13}-\d{1,3}\b`, "MICROS": `\b\d{16}\b`, "TOKEN": `\b[A-Z2-7]{26}\b`} {
		text = regexp.MustCompile(pattern).ReplaceAllString(text, mask)
	}
	return text
}

// A change to the golden file needs a new format version.
func TestStoredFormat(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	busy := f.newGate()
	a := f.start(testConfig{Partitions: 3, MaxAttempts: 1, Lease: time.Hour, Apply: func(_ context.Context, w testWrite) error {
		if w.Value == 450 {
			busy.pass()
		}
		return errRejected
	}})
	f.set(a, "tea", -1, 450)
	f.must(a.Delete(t.Context(), "tea"))
	<-busy.reached
	f.eventually("every partition to have an owner", func() bool { return strings.Count(f.dump(), "owner") == 3 })

	want, err := os.ReadFile("testdata/format1.golden")
	f.must(err)
	if got := f.dump(); got != string(want) {
		t.Fatalf("Redis holds\n%s\nwant\n%s", got, want)
	}
}
