//go:build !unix

package testserver

import "errors"

// Freeze is not supported without SIGSTOP.
func (p *Process) Freeze() error { return errors.ErrUnsupported }

// Thaw is not supported without SIGCONT.
func (p *Process) Thaw() error { return errors.ErrUnsupported }
