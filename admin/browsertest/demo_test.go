package admin_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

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
	demo := exec.CommandContext(t.Context(), program, "-demo", "-addr", "127.0.0.1:0")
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
