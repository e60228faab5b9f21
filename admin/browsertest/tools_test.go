package admin_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
)

func warmsFromAFile(t *testing.T, s *site) {
	warm := func(content string) {
		path := filepath.Join(t.TempDir(), "keys.txt")
		must(t, os.WriteFile(path, []byte(content), 0o600))
		run(s.browser, chromedp.SetUploadFiles(chromedp.CSS("#warm-file"), []string{path}))
		s.press("#warm")
	}
	s.open()
	s.require(element("#warm-file"))
	warm("")
	s.see("#toast.bad", "keys.txt is empty")
	warm(`["1", "2"]`)
	s.see("#toast.bad", "one key a line")
	warm(strings.Repeat("1\n", 16<<20+1))
	s.see("#toast.bad", "larger than 32 MiB")
	s.get("/caches/numbers/warmup").has("warmup", "null")

	s.click("#reload")
	warm("\xff\xfe1\x00\r\x00\n\x00x\x00\r\x00\n\x002\x00") // as PowerShell saves it
	s.see("#warm-state", "2 loaded, 1 invalid")
	s.see("#warm-problems", `Line 2: "x" is not a key of this cache`)
	s.require(element("#warm-file") + ".value === '' && !" + element("#reload") + ".checked")
}

func saysHowFarAWarmupGot(t *testing.T, s *site) {
	var keys strings.Builder
	for n := range 1000 {
		if n == 10 {
			keys.WriteString("slow\n")
		} else {
			fmt.Fprintln(&keys, n)
		}
	}
	s.call(202, "POST", "/caches/words/warmup", keys.String())
	s.open()
	s.chooseWords()
	s.see("#warm-state", "Running")
	s.click("#cancel-warm")
	s.see("#warm-state", "Cancelled")
	loaded, err := strconv.Atoi(s.get("/caches/words/warmup").field("warmup.progress.loaded"))
	must(t, err)
	contains(t, s.text("#warm-state"), fmt.Sprintf(" %d of 1,000 keys", loaded), fmt.Sprintf("%d left out", 1000-loaded))
	s.require(element("#warm-bar") + ".position < 1")
}

func followsAKey(_ *testing.T, s *site) {
	s.readOften("a", 3000)
	s.open()
	s.chooseWords()
	s.click("#hot button")
	s.see("#found", "L1: a value")
	s.click("#clear")
	s.click("#yes")
	s.see("#found", "L1: nothing")
	s.see("#hot", "No key")
	s.tierOf("a")
	s.see("#found", "L1: a value")
	s.call(200, "DELETE", "/caches/words/keys/a", "")
	s.see("#found", "L1: nothing")
}

func hintsAtPadding(_ *testing.T, s *site) {
	s.tierOf("a")
	s.open()
	s.typeIn("#key", "7 \n")
	s.see("#found", "ends with a space")
	s.chooseWords()
	for _, pasted := range []string{"a ", "\u200ba\u00a0"} {
		run(s.browser, chromedp.SetValue(chromedp.CSS("#key"), pasted))
		s.press("#lookup button")
		s.see("#found", "is not cached")
		s.press("#found .hint button")
		s.see("#found", "“a” is cached")
	}
}

func keepsTheFocus(t *testing.T, s *site) {
	s.readOften("a", 3000)
	s.call(200, "PUT", "/switches/bypass-redis", "")
	s.visit(s.url)
	s.typeIn("#token", token+"\n")
	s.awaitFocus("#banner")
	s.press("#active button")
	s.await(element("#active li") + " === null")
	s.awaitFocus("#banner")

	s.chooseWords()
	s.press("#hot button")
	s.readOften("b", 30_000)
	s.call(200, "DELETE", "/caches/words/keys/other", "")
	s.do(element("#refresh-hot") + ".click()")
	s.see("#hot li:last-child", "a")
	s.see("#hot li:first-child button", "b")
	s.awaitFocus("#hot li:last-child button")
	s.press("#found .danger")
	s.press("#yes")
	s.see("#found", "L1: nothing")
	s.awaitFocus("#found .danger")
	s.press("#toast button")
	s.awaitFocus("#found .danger")

	s.typeIn("#warm-keys", "slow")
	s.press("#warm")
	s.see("#warm-state", "Running")
	s.awaitFocus("#warm")
	s.press("#cancel-warm")
	s.see("#warm-state", "Cancelled")
	s.awaitFocus(":has(> #warm-form)")

	s.press("#clear")
	s.press("#yes")
	eventually(t, "the clear", func() bool { return s.words.Stats().Writes.Clears == 1 })
	s.awaitFocus("#clear")
}

func usesPlainWords(t *testing.T, s *site) {
	s.readOften("a", 3000)
	s.listing.Store(new(func(context.Context) error { return context.DeadlineExceeded }))
	s.call(500, "POST", "/caches/numbers/filter/rebuild", "")
	s.open()
	s.see("#filter", "The last build failed: The server did not answer in time.")
	s.click("#filter summary")
	s.awaitPoll()
	contains(t, s.readable("#filter"), "context deadline exceeded")

	s.chooseWords()
	s.see("#hot", " reads")
	eventually(t, "the level to rise", func() bool {
		s.tierOf("broken " + rand.Text())
		s.tierOf(rand.Text())
		return s.group.Level() >= degrade.Error
	})
	s.see("#history", "database loads for core caches")
	s.see("#notes", "The last failed load")
	s.see("#notes", "The server refused the connection.")
	for _, jargon := range []string{"core load", "reaker", "slots", "Outbox", "tiered:", "dial tcp"} {
		equal(t, jargon+" on show", strings.Contains(s.readable("#board"), jargon), false)
	}
}

func invalidatesATag(t *testing.T, s *site) {
	cache := s.tagged()
	s.open()
	s.typeIn("#cache", "t")
	s.typeIn("#key", "1\n")
	s.see("#found", "is cached")
	s.click("#tag")
	s.typeIn("#what", "shop/1 & \n")
	s.require(element("#confirm") + ".open")
	s.typeIn("#what", "\b\n")
	s.see("#found", "is not cached")
	equal(t, "key 2 is resident", plumbing.CacheOf(cache).Resident("2"), true)
}
