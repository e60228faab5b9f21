package pgtest

import (
	"os"
	"syscall"
)

const nobody = 65534

// handOver gives dir to the user nobody if the caller is root, and returns the attributes
// that start a program as that user. PostgreSQL refuses to run as root.
func handOver(dir string) (*syscall.SysProcAttr, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}, os.Chown(dir, nobody, nobody)
}
