package admin_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/internal/faultproxy"
)

// startDemo runs the example service, and returns its address.
func startDemo(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "example_app")
	// Built as the library's own tests are, it shares their compiled packages.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	build := exec.CommandContext(t.Context(), "go", "build", "-race="+strconv.FormatBool(race), "-o", program, "./example_app")
	build.Dir, build.Env = "../..", append(os.Environ(), "GOWORK=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the example: %v\n%s", err, output)
	}
	demo := exec.CommandContext(t.Context(), program, "-demo", "-admin-token", token, "-addr", "127.0.0.1:0")
	demo.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
	output, err := demo.StdoutPipe()
	must(t, err)
	must(t, demo.Start())
	t.Cleanup(func() { _ = demo.Wait() }) // the test's end kills it
	line, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	return strings.TrimSuffix(strings.TrimPrefix(line, "Listening on http://"), ". Try:\n")
}

func demoOutlastsItsService(t *testing.T, b *browser) {
	link, err := faultproxy.Start(startDemo(t))
	must(t, err)
	defer link.Close()
	defer b.visit("about:blank")
	const control = `[formaction$="slow-db"]`
	b.visit("http://" + link.Addr() + "/demo/")
	b.press(control)
	b.see("body", "the database is\nslow")
	b.awaitFocus(control)

	link.Refuse()
	link.Cut()
	b.see("#lost", "No contact")
	link.Accept()
	b.await(element("#lost") + ".hidden")
	b.awaitFocus(control)
}

func TestDemoPage(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	b.visit("http://" + startDemo(t) + "/demo/")
	defer b.visit("about:blank")

	t.Run("shows the audit finding a spoiled row", func(t *testing.T) {
		b := b.within(t)
		b.see("#audit", "Right answers so far")
		eventually(t, "the audit to find it", func() bool {
			said := b.text("#audit")
			if strings.Contains(said, "has found it") {
				return true
			}
			if !strings.Contains(said, "until the audit") { // at first, and if a renewal came before the audit
				b.press(`[formaction$="spoil-row"]`)
				b.see("#audit", "Product 2 was")
			}
			return false
		})
	})
	t.Run("shows a held level, and fits a phone", func(t *testing.T) {
		b, reason := b.within(t), markup+strings.Repeat("x", 200)
		b.do(fmt.Sprintf(`void fetch("/admin/level", {method: "PUT", headers: {Authorization: %q}, body: JSON.stringify({level: "warning", for: "1h", reason: %q})})`,
			"Bearer "+token, reason))
		b.see("h1", "held at warning")
		b.see("#state", "By itself it would be")
		b.see("#state", "ends in 59 min")
		b.see("#state", reason)
		b.see("#changes", "By hand")
		b.require("!" + element("#injected"))
		run(b, chromedp.EmulateViewport(360, 700))
		b.await("innerWidth === 360")
		b.require("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
	})
}
