package pgtest

import (
	"os"
	"syscall"
)

const nobody = 65534

// handOver gives dir to the user that the server will run as, and returns how to
// start its programs. PostgreSQL refuses to run as root.
func handOver(dir string) (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() != 0 {
		return attr, nil
	}
	attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	return attr, os.Chown(dir, nobody, nobody)
}
