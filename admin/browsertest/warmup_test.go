package admin_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/warmup"
)

func TestWarmupPage(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *site)
	}{
		{"keeps the keys when the cache changes, and names their source", keepsKeysAcrossCaches},
		{"lists every problem, and keeps the report when a scheduled run follows", keepsAManualReport},
		{"tells repeats from keys left out", tellsRepeatsFromKeysLeftOut},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, newSite(t, b, "")) })
	}
}

func (s *site) chooseKeyFile(t *testing.T, name, content string) {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	run(s.browser, chromedp.SetUploadFiles(chromedp.CSS("#warm-file"), []string{path}))
}

// chooseCache does not type the name, since a list takes letters that come close together for one word.
func (s *site) chooseCache(name string) {
	s.do(fmt.Sprintf(`%s.value = %q; %[1]s.dispatchEvent(new Event("change"))`, element("#cache"), name))
}

// warmAndSee waits for the form to be emptied too, which would otherwise take what is typed next with it.
func (s *site) warmAndSee(report string) {
	s.press("#warm")
	s.see("#warm-state", report)
	s.await(fmt.Sprintf(`!%s.value && !%s.value && %s.ariaDisabled !== "true"`, element("#warm-file"), element("#warm-keys"), element("#warm")))
}

func keepsKeysAcrossCaches(t *testing.T, s *site) {
	const name = `<img src=x id=injected> & sale.txt`
	s.open()
	s.chooseKeyFile(t, name, "a\nb\nc")
	s.typeIn("#warm-reason", "sale & more")
	s.chooseCache("words")
	s.warmAndSee("by hand, from " + name)
	s.see("#warm-state", "3 loaded")
	s.require("!" + element("#injected") + " && !" + element("#warm-reason") + ".value")
	contains(t, s.log.String(), "A warm-up of words from "+name+" has started", `reason="sale & more"`)

	s.typeIn("#warm-keys", "1\n2")
	s.chooseCache("numbers")
	s.warmAndSee("by hand, from typed keys")
	s.see("#warm-state", "2 loaded")
	s.warmAndSee("by hand, from hot keys")
}

func keepsAManualReport(t *testing.T, s *site) {
	runner, err := warmup.New(s.numbers.Handle(), warmup.Config{Source: warmup.Slice(s.numbers, []int{50}), Every: time.Second})
	must(t, err)
	s.configure(admin.Config{Token: token, Warmups: []*warmup.Runner{runner}})
	s.open()
	s.see("#warm-state", "from the configured source")
	equal(t, "the later run", s.text("#later-warm"), "")
	for _, test := range []struct {
		bad, items int
		last       string
	}{{7, 7, `Line 9: "x" is not a key`}, {103, 101, "And 3 more"}} {
		keys := warmup.Text([]byte("1\n1\n" + strings.Repeat("x\n", test.bad))).Named("keys.txt")
		eventually(t, "a pause in the schedule", func() bool { return runner.Start(warmup.Request{Source: keys}) == nil })
		s.see("#warm-state", fmt.Sprintf("%d invalid, 1 repeated. 1 found", test.bad))
		s.see("#later-warm", "on schedule, from the configured source")
		s.see("#warm-state", "by hand, from keys.txt")
		s.see("#warm-problems li:last-child", test.last)
		s.require(fmt.Sprintf("%s.children.length === %d", element("#warm-problems"), test.items))
	}
}

func tellsRepeatsFromKeysLeftOut(_ *testing.T, s *site) {
	// The first ten keys are loaded together, and the eleventh never is.
	s.call(202, "POST", "/caches/words/warmup", strings.Repeat("0\n", 21)+"1\n2\n3\n4\n5\n6\n7\n8\n9\nslow")
	s.open()
	s.chooseCache("words")
	s.see("#warm-state", "Running: 30 of 31 keys. 10 loaded, 20 repeated.")
	s.press("#cancel-warm")
	s.see("#warm-state", "after 30 of 31 keys. 10 loaded, 20 repeated, 1 left out.")
}
