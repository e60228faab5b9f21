package redistest

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/tiercache/tiercache/internal/testserver"
)

const host = testserver.Host

var readyLine = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)

// Server is one redis-server, with a port and a directory that outlast its
// process. It saves nothing unless told to, and is safe for concurrent use.
type Server struct {
	t         TB
	binary    string
	dir       string
	port      string
	args      []string
	tlsConfig *tls.Config
	client    *redis.Client

	mu      sync.Mutex // guards what follows
	process *testserver.Process
	frozen  bool
}

// Start runs a server and returns when it accepts connections. The extra
// arguments are redis-server's own, such as "--maxmemory", "8mb".
func Start(t TB, extraArgs ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.start(func() []string { return s.dataArgs(extraArgs) })
	return s
}

func newServer(t TB) *Server {
	t.Helper()
	binary := testserver.Find(t, "redis-server", os.Getenv("TIERCACHE_REDIS_SERVER"), "TIERCACHE_REQUIRE_REDIS")
	return &Server{t: t, binary: binary, dir: t.TempDir()}
}

// start launches the server on a free port. args is a function because the arguments
// contain s.port, which changes if the first port turns out to be taken.
func (s *Server) start(args func() []string) {
	s.t.Helper()
	must(s.t, "start "+s.binary, testserver.OnFreePort(s.t, func(port string) error {
		s.port = port
		s.args = args()
		return s.launch()
	}))
	s.client = redis.NewClient(s.clientOptions())
	s.t.Cleanup(func() {
		_ = s.client.Close()
		s.Kill()
	})
}

func (s *Server) launch() error {
	cmd := exec.Command(s.binary, s.args...)
	cmd.Dir = s.dir
	process, err := testserver.Launch(cmd, readyLine, syscall.SIGKILL)
	if err == nil {
		s.process, s.frozen = process, false
	}
	return err
}

func (s *Server) dataArgs(extra ...[]string) []string {
	return append([]string{
		"--bind", host, "--port", s.port, "--save", "",
		"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1",
	}, slices.Concat(extra...)...)
}

func (s *Server) clientOptions() *redis.Options {
	return &redis.Options{
		Addr:                     s.Addr(),
		TLSConfig:                s.TLSConfig(),
		ContextTimeoutEnabled:    true,
		DialerRetries:            1,
		ReadTimeout:              10 * time.Second,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return net.JoinHostPort(host, s.port) }

// URL returns the server's redis:// URL, or rediss:// with TLS.
func (s *Server) URL() string {
	if s.tlsConfig != nil {
		return "rediss://" + s.Addr()
	}
	return "redis://" + s.Addr()
}

// Client returns the server's own client, which cleanup closes. It sends no
// password, and works again after Restart.
func (s *Server) Client() *redis.Client { return s.client }

// Kill ends the server with SIGKILL, if it runs, and waits until it has gone.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Kill()
}

// Restart kills the server, if it runs, and starts it on the same port and
// directory. It comes back with the last saved RDB, or empty if there is none.
func (s *Server) Restart() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Kill()
	must(s.t, "restart", s.launch())
}

// Save writes the RDB that Restart will load.
func (s *Server) Save() {
	s.t.Helper()
	must(s.t, "save", s.client.Save(context.Background()).Err())
}

// Backup calls Save and returns a copy of the RDB, for Restore.
func (s *Server) Backup() []byte {
	s.t.Helper()
	s.Save()
	rdb, err := os.ReadFile(s.rdbPath())
	must(s.t, "back up", err)
	return rdb
}

// Restore restarts the server from a Backup, or empty if rdb is nil.
func (s *Server) Restore(rdb []byte) {
	s.t.Helper()
	s.Kill()
	must(s.t, "restore", os.RemoveAll(s.rdbPath()))
	if rdb != nil {
		must(s.t, "restore", os.WriteFile(s.rdbPath(), rdb, 0o600))
	}
	s.Restart()
}

func (s *Server) rdbPath() string { return filepath.Join(s.dir, "dump.rdb") }

// Freeze stops the server with SIGSTOP: its connections stay open, and new ones
// are accepted, but nothing is answered.
func (s *Server) Freeze() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.frozen {
		must(s.t, "freeze", s.process.Freeze())
		s.frozen = true
	}
}

// Thaw resumes a frozen server, which then runs the commands that it was sent meanwhile.
func (s *Server) Thaw() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	must(s.t, "thaw", s.process.Thaw())
	s.frozen = false
}

// answering returns the servers that are neither killed nor frozen.
func answering(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.frozen || s.process.Exited()
	})
}

// await fails the caller unless check returns nil in good time.
func await(t TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(testserver.Timeout); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("redistest: waited %v for %s: %v", testserver.Timeout, what, err)
		}
	}
}

func must(t TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %s: %v", what, err)
	}
}
