package admin_test

import (
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestATagIsInvalidatedOnEveryInstance(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newService(t, redis.Addr()), newService(t, redis.Addr())
	cache := b.tagged()
	for _, query := range []string{"", "?tag=", "?tag=" + strings.Repeat("x", tiered.MaxTagBytes+1), "?tag=a&tag=b"} {
		a.call(400, "DELETE", "/tags"+query, "").says("error", "tag")
	}
	equal(t, "key 1 is resident", plumbing.CacheOf(cache).Resident("1"), true)

	a.call(200, "DELETE", "/tags?tag=shop%2F1+%26", `{"reason": "repriced"}`).has("shared", "true")
	eventually(t, "key 1 to go", func() bool { return b.get("/caches/tagged/keys/1").field("cached") == "false" })
	equal(t, "key 2 is resident", plumbing.CacheOf(cache).Resident("2"), true)
	a.get("/status").has("tags.invalidated", "1")
	contains(t, a.log.String(), `tag="shop/1 &"`, "repriced")
}
