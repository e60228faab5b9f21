package admin_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	lastClick point
	clickedAt time.Time
}

type point struct{ X, Y float64 }

// openBrowser fails the test on any exception in the page, or breach of its security policy.
func openBrowser(t *testing.T) *browser {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a browser, which -short leaves out")
	}
	var path string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, _ = exec.LookPath(name); path != "" {
			break
		}
	}
	if path == "" && os.Getenv("TIERCACHE_REQUIRE_BROWSER") == "1" {
		t.Fatal("chromium is not on the PATH")
	} else if path == "" {
		t.Skip("chromium is not on the PATH")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(time.Minute), chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopProgram := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages, drained := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for m, err := range messages {
			// Refused and failed requests are logged too, and the tests cause those.
			if err == nil && m.Source != "network" && (m.IsException() || m.Type == chromedp.ConsoleError) {
				t.Errorf("the page's console: %v", m)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stopProgram()
		<-drained
	})
	must(t, chromedp.Do(ctx))
	return &browser{t: t, ctx: ctx}
}

// within gives a subtest the same tab.
func (b *browser) within(t *testing.T) *browser { return &browser{t: t, ctx: b.ctx} }

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return value
}

func (b *browser) visit(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
}

// centre gives an element's place in the window.
func (b *browser) centre(selector string) point {
	b.t.Helper()
	b.await(element(selector) + "?.checkVisibility()")
	// A notice may cover the edge of the window.
	return run(b, chromedp.Evaluate[point](`(node => {
		node.scrollIntoView({block: "center"});
		const box = node.getBoundingClientRect();
		return {X: box.x + box.width / 2, Y: box.y + box.height / 2};
	})(`+element(selector)+")"))
}

// click waits, if need be, so as not to make a double click with the one before.
func (b *browser) click(selector string) {
	b.t.Helper()
	p := b.centre(selector)
	if math.Hypot(p.X-b.lastClick.X, p.Y-b.lastClick.Y) < 40 {
		time.Sleep(550*time.Millisecond - time.Since(b.clickedAt))
		p = b.centre(selector)
	}
	run(b, chromedp.MouseClickXY(p.X, p.Y))
	b.lastClick, b.clickedAt = p, time.Now()
}

// clickAndAwaitLoad is for a click that loads the page again. A question to the page fails while that is under way.
func (b *browser) clickAndAwaitLoad(selector string) {
	b.t.Helper()
	b.do("window.beforeLoad = true")
	b.click(selector)
	eventually(b.t, "the page to load", func() bool {
		loaded, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`!window.beforeLoad && document.readyState === "complete"`))
		return err == nil && loaded
	})
}

// clickAt and tapAt say when the event happened, so that a pair is double however slow the machine is.
func (b *browser) clickAt(p point, at time.Time) {
	b.t.Helper()
	run(b, chromedp.MouseClickXY(p.X, p.Y, func(event *input.DispatchMouseEventParams) { event.Timestamp = stamp(at) }))
}

func (b *browser) tapAt(p point, at time.Time) {
	b.t.Helper()
	for _, event := range []input.DispatchTouchEventParams{
		{Type: input.DispatchTouchEventTypeTouchStart, TouchPoints: []*input.TouchPoint{{X: p.X, Y: p.Y}}},
		{Type: input.DispatchTouchEventTypeTouchEnd, TouchPoints: []*input.TouchPoint{}},
	} {
		event.Timestamp = stamp(at)
		_, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, event)
		must(b.t, err)
	}
}

func stamp(at time.Time) input.TimeSinceEpoch {
	return input.TimeSinceEpoch(float64(at.UnixMicro()) / 1e6)
}

// press is the keyboard's way to click.
func (b *browser) press(selector string) {
	b.t.Helper()
	b.await(element(selector) + "?.checkVisibility()")
	b.do(element(selector) + ".focus()")
	run(b, chromedp.KeyEvent("\r"))
}

func (b *browser) awaitFocus(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.activeElement?.matches(%q)", selector))
}

func (b *browser) typeIn(selector, text string) {
	b.t.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS(selector), text))
}

func (b *browser) do(statement string) {
	b.t.Helper()
	run(b, chromedp.Evaluate[chromedp.Void](statement))
}

func (b *browser) holds(expression string) bool {
	b.t.Helper()
	return run(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
}

func (b *browser) require(expression string) {
	b.t.Helper()
	equal(b.t, expression, b.holds(expression), true)
}

func (b *browser) await(expression string) {
	b.t.Helper()
	eventually(b.t, expression, func() bool { return b.holds(expression) })
}

func element(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

// text is empty for an element that is not shown.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](fmt.Sprintf(`%s?.checkVisibility() ? %[1]s.textContent : ""`, element(selector))))
}

// readable is what an element shows, without what is folded away.
func (b *browser) readable(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](element(selector)+".innerText"))
}

// see waits until an element is shown with the given text in it.
func (b *browser) see(selector, part string) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			b.t.Logf("%s shows %q", selector, b.text(selector))
		}
	}()
	eventually(b.t, part+" in "+selector, func() bool { return strings.Contains(b.text(selector), part) })
}
