package drill

import (
	"fmt"
	"os"
	"slices"
)

// host stands in for a test, to which package redistest ties its servers.
type host struct{ cleanups []func() }

type hostFailure struct{ error }

// hosted calls fn and then its cleanups. A call of Fatalf, on fn's own goroutine, becomes the error.
func hosted(fn func(*host) error) (err error) {
	h := new(host)
	defer func() {
		for _, cleanup := range slices.Backward(h.cleanups) {
			cleanup()
		}
		switch cause := recover().(type) {
		case nil:
		case hostFailure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	return fn(h)
}

func (h *host) Helper()                           {}
func (h *host) Cleanup(fn func())                 { h.cleanups = append(h.cleanups, fn) }
func (h *host) Fatalf(format string, args ...any) { panic(hostFailure{fmt.Errorf(format, args...)}) }
func (h *host) Skipf(format string, args ...any)  { h.Fatalf(format, args...) }

func (h *host) TempDir() string {
	dir, err := os.MkdirTemp("", "tiercache-redis-")
	if err != nil {
		h.Fatalf("%w", err)
	}
	h.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
