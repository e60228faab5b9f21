//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestProgramServesAndStopsOnASignal(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	self, err := os.Executable()
	must(t, err)
	temp := t.TempDir()
	cmd := exec.CommandContext(ctx, self, "-addr", "127.0.0.1:0", "-demo")
	cmd.Env, cmd.Stderr = append(os.Environ(), runMain+"=1", "TMPDIR="+temp), t.Output()
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	printed := bufio.NewReader(stdout)
	after := func(prefix string) string {
		for {
			line, err := printed.ReadString('\n')
			must(t, err)
			if rest, ok := strings.CutPrefix(line, prefix); ok {
				return strings.TrimSuffix(strings.Fields(rest)[0], ".")
			}
		}
	}
	s := shop{t: t, base: after("Listening on")}
	token := after("Admin token:")
	s.want(s.get("/products/1"), http.StatusOK, "Product 1")
	s.want(s.do(http.MethodGet, "/admin/status", "", "Authorization", "Bearer "+token), http.StatusOK, "level")
	s.want(s.do(http.MethodPost, "/demo/freeze-redis", ""), http.StatusOK, "frozen")

	must(t, cmd.Process.Signal(syscall.SIGTERM))
	rest, err := io.ReadAll(printed)
	must(t, err)
	must(t, cmd.Wait())
	equal(t, "says that it has stopped", strings.HasSuffix(string(rest), "Stopped.\n"), true)
	left, err := os.ReadDir(temp)
	must(t, err)
	equal(t, "files left behind", len(left), 0)
}
