package redistest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const (
	binaryEnv  = "TIERCACHE_REDIS_SERVER"
	requireEnv = "TIERCACHE_REQUIRE_REDIS"
	skipAdvice = "redis-server is not installed (`make test` installs it)"
)

func findBinary(t TB) string {
	t.Helper()
	if testing.Testing() && testing.Short() {
		t.Skipf("needs real Redis, which -short leaves out")
	}
	chosen := os.Getenv(binaryEnv)
	path, err := exec.LookPath(cmp.Or(chosen, "redis-server"))
	switch {
	case err == nil:
	case chosen != "":
		t.Fatalf("redistest: %s: %v", binaryEnv, err)
	case os.Getenv(requireEnv) == "1":
		t.Fatalf("redistest: %s=1, but %s", requireEnv, skipAdvice)
	default:
		announceSkip()
		t.Skipf("needs real Redis: %s", skipAdvice)
	}
	return path
}

// announceSkip writes to the terminal itself, because `go test ./...` shows
// nothing that a passing package prints.
var announceSkip = sync.OnceFunc(func() {
	out := os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		out = terminal
	}
	name := strings.TrimSuffix(filepath.Base(os.Args[0]), ".test")
	fmt.Fprintf(out, "%s: skipping the tests that need real Redis: %s\n", name, skipAdvice)
})
