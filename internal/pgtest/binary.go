package pgtest

import (
	"os"
	"path/filepath"

	"github.com/tiercache/tiercache/internal/testserver"
)

// installed are the places where Debian and Homebrew keep the server, off the PATH.
// .ci/install-programs has the same list.
var installed = []string{"/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"}

// findBin returns the directory of postgres and initdb.
func findBin(t testserver.TB) string {
	t.Helper()
	var chosen string
	if dir := os.Getenv("TIERCACHE_POSTGRES_BIN"); dir != "" {
		chosen = filepath.Join(dir, "postgres")
	}
	// What is found may be a symbolic link, with no link to initdb beside it.
	path, err := filepath.EvalSymlinks(testserver.Find(t, "postgres", chosen, "TIERCACHE_REQUIRE_POSTGRES", installed...))
	must(t, "find postgres", err)
	return filepath.Dir(path)
}
