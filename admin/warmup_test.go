package admin_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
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
