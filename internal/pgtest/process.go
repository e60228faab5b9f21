package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

// patience bounds every wait. It is long for the sake of a loaded machine.
const patience = 45 * time.Second

var errPortTaken = errors.New("port taken")

// process is one run of postgres.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch returns when the server's log says that it is ready.
func launch(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log

	p, started := &process{cmd: cmd, exited: make(chan struct{})}, make(chan error)
	go p.supervise(started)
	if err := <-started; err != nil {
		return nil, err
	}
	if err := p.awaitReady(logPath); err != nil {
		p.stop(syscall.SIGQUIT)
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
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		exited := wait.Closed(p.exited)
		log, err := os.ReadFile(logPath)
		switch {
		case err != nil:
			return err
		case bytes.Contains(log, []byte("Address already in use")):
			return errPortTaken
		case exited:
			return fmt.Errorf("it exited:\n%s", log)
		case bytes.Contains(log, []byte("ready to accept connections")):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("not ready after %v:\n%s", patience, log)
		}
	}
}

// stop reports whether the signal was enough to end the server.
func (p *process) stop(signal os.Signal) bool {
	_ = p.cmd.Process.Signal(signal)
	select {
	case <-p.exited:
		return true
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		<-p.exited
		return false
	}
}
