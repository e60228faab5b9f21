package pgtest

import (
	"os"
	"os/exec"
	"strconv"
)

// FreezeWALWriter stops the process that writes asynchronous commits to the disk, so that a crash takes them back.
// Kill it before the server is stopped.
func (s *Server) FreezeWALWriter() *os.Process {
	s.t.Helper()
	var pid int
	s.database(s.t, "postgres").Scan(`SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'`, &pid)
	process, err := os.FindProcess(pid)
	must(s.t, "find the WAL writer", err)
	must(s.t, "freeze the WAL writer", exec.Command("sh", "-c", "kill -STOP "+strconv.Itoa(pid)).Run())
	s.t.Cleanup(func() { _ = process.Kill() })
	return process
}
