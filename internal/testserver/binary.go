package testserver

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Find returns the path of a program: chosen if that is not empty, or else name on the PATH or in
// a directory that matches one of the patterns. If the program is not installed, Find skips the
// test, or fails it if the variable requireEnv is set. Under go test -short it always skips.
func Find(t TB, name, chosen, requireEnv string, dirPatterns ...string) string {
	t.Helper()
	if testing.Testing() && testing.Short() {
		t.Skipf("needs %s, which -short leaves out", name)
	}
	path, err := exec.LookPath(cmp.Or(chosen, name))
	if err == nil {
		return path
	}
	if chosen != "" {
		t.Fatalf("the %s that the environment names cannot be run: %v", name, err)
	}
	for _, pattern := range dirPatterns {
		if paths, _ := filepath.Glob(filepath.Join(pattern, name)); paths != nil {
			return slices.Max(paths)
		}
	}
	missing := name + " is not installed (`make test` installs it)"
	if os.Getenv(requireEnv) != "" {
		t.Fatalf("%s is set, but %s", requireEnv, missing)
	}
	announceSkip(missing)
	t.Skipf("%s", missing)
	return ""
}

var announced sync.Map // the reasons that announceSkip has printed

// announceSkip prints each reason once. It writes to the terminal itself, because
// `go test ./...` shows nothing that a passing package prints.
func announceSkip(reason string) {
	if _, again := announced.LoadOrStore(reason, true); again {
		return
	}
	out := os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		out = terminal
	}
	name := strings.TrimSuffix(filepath.Base(os.Args[0]), ".test")
	fmt.Fprintf(out, "%s: skipping tests, because %s\n", name, reason)
}
