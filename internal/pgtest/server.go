// Package pgtest runs real PostgreSQL servers on loopback for tests and benchmarks.
//
// It runs the programs in the directory TIERCACHE_POSTGRES_BIN, or those on the
// PATH, or Debian's or Homebrew's. Without them the caller is skipped, or fails if
// TIERCACHE_REQUIRE_POSTGRES is set. Under go test -short it is always skipped.
package pgtest

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/tiercache/tiercache/internal/testserver"
)

var readyLine = regexp.MustCompile(`ready to accept (read.only )?connections`)

var defaults = []string{
	"listen_addresses=" + testserver.Host, "unix_socket_directories=", "wal_level=logical", "max_replication_slots=40", "max_wal_senders=40",
	"fsync=off", "full_page_writes=off", "autovacuum=off", "shared_buffers=32MB", "dynamic_shared_memory_type=mmap",
	"max_slot_wal_keep_size=1GB",
}

// Server is one PostgreSQL cluster, with a port and data that outlast its process.
// Stop and restart it from one goroutine.
type Server struct {
	t                testserver.TB
	bin, dir         string
	addr, password   string
	settings         []string
	attr             *syscall.SysProcAttr
	process          *testserver.Process
	databasesCreated atomic.Int64
	standbysStarted  atomic.Int64
}

// Start makes a cluster that is set up for logical replication, and returns when it accepts connections.
// Each setting is "name=value", and ALTER SYSTEM overrides it. Cleanup removes the cluster.
func Start(t testserver.TB, settings ...string) *Server {
	t.Helper()
	s := &Server{t: t, bin: findBin(t), password: rand.Text(), settings: slices.Concat(defaults, settings)}
	must(t, "make the cluster", s.initialize())
	s.start()
	return s
}

func (s *Server) start() {
	s.t.Helper()
	must(s.t, "start", testserver.OnFreePort(s.t, func(port string) error {
		s.addr = net.JoinHostPort(testserver.Host, port)
		return s.launch()
	}))
	s.t.Cleanup(s.Crash)
}

func (s *Server) makeDir() (err error) {
	// Under root the server runs as the user nobody, who cannot enter t.TempDir and may not be able to enter root's TMPDIR.
	var parent string
	if os.Geteuid() == 0 {
		parent = "/tmp"
	}
	if s.dir, err = os.MkdirTemp(parent, "pgtest-"); err != nil {
		return err
	}
	s.t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	s.attr, err = handOver(s.dir)
	return err
}

func (s *Server) initialize() error {
	if err := s.makeDir(); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.password), 0o644); err != nil {
		return err
	}
	return s.run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--wal-segsize=1",
		"--username=postgres", "--auth=scram-sha-256", "--pwfile=password")
}

func (s *Server) run(program string, args ...string) error {
	output, err := s.command(program, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append(args, "-D", "data")...)
	cmd.Dir, cmd.SysProcAttr, cmd.Env = s.dir, s.attr, []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	return cmd
}

func (s *Server) launch() error {
	if err := s.writeSettings(); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(s.addr)
	// SIGQUIT is PostgreSQL's immediate shutdown. Unlike SIGKILL, it is passed on to the server's children.
	p, err := testserver.Launch(s.command("postgres", "-p", port), readyLine, syscall.SIGQUIT)
	if err == nil {
		s.process = p
	}
	return err
}

// writeSettings appends the settings to postgresql.conf. On the command line they would override ALTER SYSTEM,
// and a test could not change them while the server runs.
func (s *Server) writeSettings() error {
	path := filepath.Join(s.dir, "data", "postgresql.conf")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, setting := range s.settings {
		name, value, _ := strings.Cut(setting, "=")
		text = fmt.Appendf(text, "%s = '%s'\n", name, value)
	}
	return os.WriteFile(path, text, 0o600)
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return s.addr }

// Version returns the server's major version.
func (s *Server) Version() int {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, "data", "PG_VERSION"))
	must(s.t, "read the version", err)
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(s.t, "read the version", err)
	return version
}

// Crash ends the server without a checkpoint, so that it restarts through crash recovery.
func (s *Server) Crash() { s.process.Kill() }

// Stop shuts the server down cleanly. PostgreSQL first waits for its replication clients to catch up.
func (s *Server) Stop() {
	s.t.Helper()
	if !s.process.Stop(os.Interrupt) {
		s.t.Fatalf("pgtest: the server did not shut down in %v", testserver.Timeout)
	}
}

// Restart crashes the server, if it runs, and starts it again with these further settings.
func (s *Server) Restart(settings ...string) {
	s.t.Helper()
	s.Crash()
	s.settings = append(s.settings, settings...)
	must(s.t, "restart", s.launch())
}

func must(t testserver.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("pgtest: %s: %v", what, err)
	}
}
