package warmup_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/warmup"
)

func TestListingOfRedisKeysWarmsThisCachesKeys(t *testing.T) {
	t.Parallel()
	server, keys := redistest.Start(t), []string{"42", "red teapot", `café "noir"`}
	warm(t, people(t, on(server), "users", keys...), warmup.Text([]byte(strings.Join(keys, "\n"))))
	warm(t, people(t, on(server), "users2", "7"), warmup.Text([]byte("7")))
	listed, err := server.Client().Keys(t.Context(), "*").Result()
	must(t, err)

	for name, format := range map[string]string{"piped": "%[2]s\n", "quoted": "%[2]q\n", "numbered": "%2d) %q\n"} {
		t.Run(name, func(t *testing.T) {
			var listing strings.Builder
			for i, key := range listed {
				fmt.Fprintf(&listing, format, i+1, key)
			}
			for _, source := range []warmup.Source{saved(t, listing.String()), warmup.Text([]byte(listing.String()))} {
				c := people(t, on(server), "users")
				p := warm(t, c, source)
				wantCounts(t, p, counts{State: warmup.Done, Total: len(listed), FromRedis: 3, Unrelated: len(listed) - 3, Resident: 3})
				for _, key := range keys {
					equal(t, key+" is resident", plumbing.CacheOf(c).Resident(key), true)
				}
			}
		})
	}
}

func TestListingWithoutThisCachesRowsFails(t *testing.T) {
	t.Parallel()
	r := newRunner(t, people(t, on(redistest.Start(t)), "users", "1"), warmup.Config{})
	p := wantFailure(t, r, saved(t, numbered("tiercache:@orders:%d", 3000)), `line 1: "tiercache:@orders:1" is a Redis key, but not of this cache`)
	wantCounts(t, p, counts{State: warmup.Failed, Total: 3000, Unrelated: 1000, Skipped: 2000})
	wantFailure(t, r, saved(t, "tiercache:#hot:users\ntiercache:@users:2"), `line 2: "2" has no row`)
	wantFailure(t, r, saved(t, "staging:@users:1"), `line 1: "staging:@users:1" has no row`)
}
