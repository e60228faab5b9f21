package redistest

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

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
	process *process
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
	return &Server{t: t, binary: findBinary(t), dir: t.TempDir()}
}

// start calls args once for each port that it tries.
func (s *Server) start(args func() []string) {
	s.t.Helper()
	err := errPortTaken
	for tries := 0; tries < 5 && errors.Is(err, errPortTaken); tries++ {
		s.port = reservePort(s.t)
		s.args = args()
		s.process, err = launch(s.binary, s.dir, s.args)
	}
	must(s.t, "start "+s.binary, err)
	s.client = redis.NewClient(s.clientOptions())
	s.t.Cleanup(func() {
		_ = s.client.Close()
		s.Kill()
	})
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

// Client returns the server's own client, which cleanup closes. It has no
// password, and works again after Restart.
func (s *Server) Client() *redis.Client { return s.client }

// Kill ends the server with SIGKILL, if it runs, and waits until it has gone.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.kill()
}

// Restart kills the server, if it runs, and starts it on the same port and
// directory. It comes back with the last saved RDB, or empty if there is none.
func (s *Server) Restart() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.kill()
	next, err := launch(s.binary, s.dir, s.args)
	must(s.t, "restart", err)
	s.process, s.frozen = next, false
}

// Save writes the RDB that Restart will load.
func (s *Server) Save() {
	s.t.Helper()
	must(s.t, "save", s.client.Save(context.Background()).Err())
}

// Backup does a Save and returns a copy of the RDB, for Restore.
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
		must(s.t, "freeze", s.process.freeze())
		s.frozen = true
	}
}

// Thaw lets a frozen server go on, starting with what it was sent meanwhile.
func (s *Server) Thaw() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	must(s.t, "thaw", s.process.thaw())
	s.frozen = false
}

// answering returns the servers that are neither killed nor frozen.
func answering(servers []*Server) []*Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s *Server) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.frozen || s.process.hasExited()
	})
}
