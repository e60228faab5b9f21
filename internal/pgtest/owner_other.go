//go:build !linux

package pgtest

import "syscall"

// Elsewhere the server runs as the caller, and can outlive a test that is killed.
func handOver(string) (*syscall.SysProcAttr, error) { return nil, nil }
