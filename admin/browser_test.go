package admin_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser fails the test on any exception in the page, or breach of its security policy.
func openBrowser(t *testing.T) *browser {
	t.Helper()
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
	return &browser{t, ctx}
}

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

func (b *browser) click(selector string) {
	b.t.Helper()
	// A notice may cover the edge of the window.
	b.await(element(selector) + "?.checkVisibility()")
	run(b, chromedp.Evaluate[chromedp.Void](element(selector)+`.scrollIntoView({block: "center"})`))
	run(b, chromedp.Click(chromedp.CSS(selector)))
}

func (b *browser) typeIn(selector, text string) {
	b.t.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS(selector), text))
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
