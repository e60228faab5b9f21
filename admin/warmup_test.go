package admin_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestWarmupTakesAListingOfRedisKeysAndSaysWhatItFound(t *testing.T) {
	const target = "/caches/words/warmup"
	s := newService(t, redistest.Start(t).Addr())
	warm := func(body string) response {
		s.call(202, "POST", target, body)
		eventually(t, "the warm-up's end", func() bool { return s.get(target).field("warmup.running") == "false" })
		return s.get(target)
	}

	listed := warm("1) \"tiercache:@words:caf\\xc3\\xa9\"\n2) \"tiercache:#{tiercache}:log\"\n3) \"tiercache:@numbers:1\"\n")
	equal(t, "the listed key is resident", plumbing.CacheOf(s.words).Resident("café"), true)
	listed.has("warmup.progress.state", "done", "warmup.progress.found", "1", "warmup.progress.unrelated", "2")

	warm("absent ,Ada\nabsent ,Bob").has("warmup.progress.state", "failed", "warmup.progress.found", "0").
		says("warmup.progress.error", `line 1: "absent ,Ada" has no row`)
}

func TestAWarmupIsLoggedWithItsSourceAndItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const target = "/caches/words/warmup"
		s := newService(t, "")
		s.call(400, "POST", target+"?reason="+strings.Repeat("x", tiered.MaxReasonBytes+1), "a").says("error", `"reason" has 1025 bytes`)
		s.call(400, "POST", target+"?name=sale.txt", "").says("error", "the body has none")
		s.get(target).has("warmup", "null")

		s.warm("words", "?name=sale%0A.txt&reason=for+the+sale", "a").has("warmup.manual.source_name", "sale\ufffd.txt", "warmup.manual.loaded", "1")
		contains(t, s.log.String(), "A warm-up of words from sale\ufffd.txt has started", `reason="for the sale"`)
		s.call(202, "POST", target+"?reason="+strings.Repeat("x", tiered.MaxReasonBytes), "").says("message", "from hot keys has started")
	})
}
