package pgtest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

const (
	binEnv     = "TIERCACHE_POSTGRES_BIN"
	requireEnv = "TIERCACHE_REQUIRE_POSTGRES"
	skipAdvice = "PostgreSQL is not installed (`make test` installs it)"
)

// installed are the places where Debian and Homebrew keep the server, off the PATH.
// .ci/install-programs has the same list.
var installed = []string{"/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"}

// findBin returns the directory of postgres and initdb.
func findBin(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs PostgreSQL, which -short leaves out")
	}
	dir := cmp.Or(os.Getenv(binEnv), searchBin())
	switch {
	case dir != "":
	case os.Getenv(requireEnv) != "":
		t.Fatalf("pgtest: %s is set, but %s", requireEnv, skipAdvice)
	default:
		t.Skip(skipAdvice)
	}
	return dir
}

func searchBin() string {
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err := filepath.EvalSymlinks(path); err == nil { // initdb may have no link
			return filepath.Dir(path)
		}
	}
	for _, pattern := range installed {
		if paths, _ := filepath.Glob(filepath.Join(pattern, "postgres")); paths != nil {
			return filepath.Dir(slices.Max(paths))
		}
	}
	return ""
}
