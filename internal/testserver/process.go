package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// Timeout bounds every wait for a server. It is long for the sake of a loaded machine.
const Timeout = 45 * time.Second

var errPortTaken = errors.New("port taken")

// Process is one run of a server.
type Process struct {
	cmd        *exec.Cmd
	killSignal syscall.Signal
	exited     chan struct{}
}

// Launch starts cmd, with its output in server.log in cmd.Dir, and returns when that log matches
// ready. It does not ping the port, because another program that had taken it could answer.
//
// killSignal must end the server at once, with any children that it has. [Process.Kill] sends
// it, and so does Linux if the calling process dies.
func Launch(cmd *exec.Cmd, ready *regexp.Regexp, killSignal syscall.Signal) (*Process, error) {
	log, err := os.Create(filepath.Join(cmd.Dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	dieWithParent(cmd, killSignal)

	p := &Process{cmd: cmd, killSignal: killSignal, exited: make(chan struct{})}
	started := make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, err
	}
	if err := p.awaitReady(log.Name(), ready); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

func (p *Process) supervise(started chan<- error) {
	// Linux sends the parent-death signal when the thread that started the child ends, even if
	// the rest of the process lives on. Holding the thread keeps Go from ending it early.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)
	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait()
	}
}

func (p *Process) awaitReady(logPath string, ready *regexp.Regexp) error {
	for deadline := time.Now().Add(Timeout); ; time.Sleep(2 * time.Millisecond) {
		exited := p.Exited()
		log, err := os.ReadFile(logPath)
		switch {
		case err != nil:
			return err
		case bytes.Contains(log, []byte("Address already in use")):
			return errPortTaken
		case exited:
			return fmt.Errorf("it exited:\n%s", log)
		case ready.Match(log):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("not ready after %v:\n%s", Timeout, log)
		}
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool { return wait.Closed(p.exited) }

// Kill ends the process, if it runs, and waits until it has gone.
func (p *Process) Kill() { p.Stop(p.killSignal) }

// Stop sends a signal and waits for the process to end. If that takes longer than
// [Timeout], it sends SIGKILL and returns false.
func (p *Process) Stop(signal os.Signal) bool {
	_ = p.cmd.Process.Signal(signal)
	select {
	case <-p.exited:
		return true
	case <-time.After(Timeout):
		_ = p.cmd.Process.Kill()
		<-p.exited
		return false
	}
}
