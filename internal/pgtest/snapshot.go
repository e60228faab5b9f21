package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Snapshot copies the files of a server that has been stopped or has crashed, as a snapshot of its disk would.
// restore crashes the server, if it runs, and starts it on the copy. It may be called once.
func (s *Server) Snapshot() (restore func()) {
	s.t.Helper()
	data := filepath.Join(s.dir, "data")
	saved, err := os.MkdirTemp(s.dir, "snapshot-")
	must(s.t, "make the snapshot's directory", err)
	saved = filepath.Join(saved, "data")
	must(s.t, "take the snapshot", copyFiles(data, saved))
	return func() {
		s.t.Helper()
		s.Crash()
		must(s.t, "remove the data", os.RemoveAll(data))
		must(s.t, "restore the snapshot", os.Rename(saved, data))
		s.Restart()
	}
}

// copyFiles keeps the files' owner and modes, which PostgreSQL checks.
func copyFiles(from, to string) error {
	if output, err := exec.Command("cp", "-Rp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}
