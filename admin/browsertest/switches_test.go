package admin_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func (s *site) awaitSwitches(n int) []tiered.SwitchStatus {
	s.browser.t.Helper()
	eventually(s.browser.t, "the switches", func() bool { return len(s.group.Stats().Switches) == n })
	return s.group.Stats().Switches
}

func liftsOneAtADoubleClick(t *testing.T, s *site) {
	s.call(200, "PUT", "/switches/static", "")
	s.call(200, "PUT", "/caches/words/static", "")
	s.open()
	lift, at := s.centre("#active button"), time.Now()
	s.clickAt(lift, at)
	s.await("document.querySelectorAll('#active li').length === 1")
	equal(t, "the other Lift's place", s.centre("#active button"), lift)
	s.clickAt(lift, at.Add(200*time.Millisecond))
	s.awaitPoll()
	equal(t, "switches", len(s.group.Stats().Switches), 1)
}

func asksAfterADoubleTap(t *testing.T, s *site) {
	run(s.browser, chromedp.EmulateViewport(375, 700, chromedp.EmulateMobile, chromedp.EmulateTouch))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	s.open()
	// The button is moved to where the dialog's answer will be.
	s.press("#clear")
	yes := s.centre("#yes")
	s.press("#no")
	button := s.centre("#clear")
	s.do(fmt.Sprintf("%s.style.translate = '%vpx %vpx'", element("#clear"), yes.X-button.X, yes.Y-button.Y))
	at := time.Now()
	s.tapAt(yes, at)
	s.see("#question", "Clear numbers?")
	s.await(element("#confirm") + ".open")
	s.tapAt(yes, at.Add(200*time.Millisecond))
	s.awaitPoll()
	equal(t, "clears", s.numbers.Stats().Writes.Clears, 0)
	s.tapAt(yes, time.Now())
	s.see("#toast", "numbers is cleared")
}

func tellsOfSwitchesAndFailingReads(t *testing.T, s *site) {
	s.open()
	s.see("#banner.normal", "All is well")
	s.click("#static-one")
	s.see("#confirm", "Every read of numbers will fail")
	s.click("#yes")
	s.see("#banner.warning h1", "numbers is static")
	for n := range 50 {
		_, err := s.numbers.Get(t.Context(), n)
		equal(t, "the read failed", err != nil, true)
	}
	s.see("#banner.severe h1", "Reads are failing")
	s.see("#concerns", "100% in numbers")
	contains(t, run(s.browser, chromedp.Title()), "Reads are failing")
	equal(t, "a word of all being well", strings.Contains(s.text("#banner"), "is well"), false)
}

func startsWithACleanForm(t *testing.T, s *site) {
	s.open()
	s.click("#bypass")
	s.typeIn("#why", "a drill")
	s.typeIn("#for", "10\n")
	equal(t, "the first reason", s.awaitSwitches(1)[0].Reason, "a drill")
	s.click("#static-all")
	s.click("#yes")
	second := s.awaitSwitches(2)[1]
	equal(t, "the second reason", second.Reason, "")
	equal(t, "the second has no expiry", second.Until.IsZero(), true)
}

// A dialog's close event comes late, on a busy machine after the next question has been asked.
func keepsQuestionsApart(t *testing.T, s *site) {
	s.open()
	s.click("#bypass")
	s.typeIn("#for", "10")
	s.do(element("#yes") + ".click(); " + element("#static-all") + ".click()")
	equal(t, "the first has no expiry", s.awaitSwitches(1)[0].Until.IsZero(), false)
	s.awaitPoll()
	s.click("#yes")
	s.awaitSwitches(2)
}

func takesAnyDuration(t *testing.T, s *site) {
	s.open()
	for _, typo := range []string{"0", "-5", "1,5", "soon", "10m", "999999999"} {
		s.press("#bypass")
		s.typeIn("#for", typo+"\n")
		s.require(element("#confirm") + ".open")
		s.press("#no")
	}
	for _, test := range []struct {
		number, unit string
		want         time.Duration
	}{{"97", "s", 97 * time.Second}, {" 1.5 ", "h", 90 * time.Minute}, {"3", "d", 72 * time.Hour}} {
		s.press("#bypass")
		s.typeIn("#for", test.number)
		s.typeIn("#unit", test.unit)
		s.press("#yes")
		sw := s.awaitSwitches(1)[0]
		equal(t, "the duration", sw.Until.Sub(sw.Since), test.want)
		if test.unit == "d" {
			s.see("#active", sw.Until.Local().Format("until 2 Jan"))
		}
		s.call(200, "DELETE", "/switches/bypass-redis", "")
	}
}

func saysWhatIsPending(t *testing.T, s *site, redis *redistest.Server) {
	s.call(200, "PUT", "/caches/words/static", "")
	s.open()
	s.see("#tile-redis", "Up")
	redis.Kill()
	s.see("#tile-redis", "Down")
	s.see("#level", "warning")
	s.see("#reason", "Redis")

	s.click("#active button")
	s.see("#notices", "The static switch for words is lifted.” Redis has not confirmed it")
	s.click("#clear")
	s.see("#confirm", "on this instance only")
	s.click("#yes")
	s.see("#concerns", "1 write")
	s.see("#tile-outbox", "1 write")
	s.click("#bypass")
	s.see("#confirm", "on this instance only")
	s.click("#yes")
	s.see("#toast.warn", "locally only")
	s.see("#active", "this instance only")
	run(s.browser, chromedp.Reload())
	s.see("#notices", "The bypass-redis switch is set")
	contains(t, s.text("#notices"), "for words is lifted", "numbers is cleared")
	s.see("#concerns", "1 write")
	equal(t, "a raw error on show", strings.Contains(s.readable("#tile-redis"), "tcp"), false)
	s.call(200, "DELETE", "/caches/words/keys/a", "")
	s.see("#tile-outbox", "bytes of memory")

	redis.Restart()
	s.await("!" + element("#banner") + ".textContent.includes('have not reached')")
}

func changesTheRate(t *testing.T, s *site) {
	s.open()
	s.click("#rate")
	s.see("#confirm", "now 1,000 loads a second, as configured")
	s.typeIn("#what", "\n")
	s.require(element("#confirm") + ".open")
	s.typeIn("#what", "250\n")
	s.see("#headline", "The rate is set to 250 loads a second")
	s.see("#tile-budget", "of 250")
	s.click("#active button")
	s.see("#tile-budget", "of 1,000")

	s.click("#bypass") // which must not ask for a rate
	s.click("#yes")
	equal(t, "the switch", s.awaitSwitches(1)[0].Name, "bypass-redis")
}
