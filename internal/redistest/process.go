package redistest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"time"
)

// patience bounds every wait. It is long for the sake of a loaded machine.
const patience = 45 * time.Second

var (
	errPortTaken = errors.New("port taken")
	readyLine    = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)
)

// process is one run of redis-server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch returns when the server's log says that it is ready. A PING would not
// do: whoever else had taken the port could answer it.
func launch(binary, dir string, args []string) (*process, error) {
	log, err := os.Create(filepath.Join(dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &process{cmd: exec.Command(binary, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, err
	}
	if err := p.awaitReady(log.Name()); err != nil {
		p.kill()
		return nil, err
	}
	return p, nil
}

func (p *process) supervise(started chan<- error) {
	// To Linux the parent is the thread that forked, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait()
	}
}

func (p *process) awaitReady(logPath string) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		exited := p.hasExited()
		log, err := os.ReadFile(logPath)
		switch {
		case err != nil:
			return err
		case bytes.Contains(log, []byte("Address already in use")):
			return errPortTaken
		case exited:
			return fmt.Errorf("it exited:\n%s", log)
		case readyLine.Match(log):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("not ready after %v:\n%s", patience, log)
		}
	}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// await fails the caller unless check returns nil in good time.
func await(t TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("redistest: waited %v for %s: %v", patience, what, err)
		}
	}
}

func must(t TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %s: %v", what, err)
	}
}
