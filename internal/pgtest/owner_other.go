//go:build !linux

package pgtest

import "syscall"

// On systems other than Linux the server always runs as the caller's user.
func handOver(string) (*syscall.SysProcAttr, error) { return nil, nil }
