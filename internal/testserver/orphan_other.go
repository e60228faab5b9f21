//go:build !linux

package testserver

import (
	"os/exec"
	"syscall"
)

// Only Linux is asked to signal a child when its parent dies. Elsewhere a server can outlive a test that is killed.
func dieWithParent(*exec.Cmd, syscall.Signal) {}
