//go:build !linux

package redistest

import "syscall"

// Only Linux can tie a child's life to its parent's.
func dieWithParent() *syscall.SysProcAttr { return nil }
