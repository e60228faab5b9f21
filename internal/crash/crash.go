// Package crash turns a panic or a runtime.Goexit in the user's code into an error.
package crash

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var (
	// Err is wrapped by the error of a function that did not return.
	Err = errors.New("panic")
	// ErrExited is the error of a function that called runtime.Goexit.
	ErrExited = fmt.Errorf("%w: runtime.Goexit", Err)
)

// Catch turns a panic into an error. Defer it.
func Catch(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%w: %v\n%s", Err, r, debug.Stack())
	}
}

// Contain runs fn on a goroutine of its own, which Goexit may end, and waits for it.
func Contain(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		err := ErrExited
		defer func() { result <- err }()
		defer Catch(&err)
		err = fn()
	}()
	return <-result
}
