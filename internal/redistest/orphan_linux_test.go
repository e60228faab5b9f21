package redistest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testserver"
)

func TestServerDiesWithItsParent(t *testing.T) {
	const childEnv = "REDISTEST_CHILD"
	if os.Getenv(childEnv) != "" {
		fmt.Print(Start(t).Addr())
		os.Exit(3) // runs no cleanup
	}
	newServer(t) // skips the test if there is no redis-server
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childEnv+"=1", "TMPDIR="+t.TempDir())
	addr, _ := child.Output()
	if !strings.HasPrefix(string(addr), host) {
		t.Fatalf("the child printed %q, not an address", addr)
	}
	await(t, "the orphan to free its port", func() error { return testserver.CheckFree(string(addr)) })
}
