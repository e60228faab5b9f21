// Package testserver runs a server as a child process of a test: it finds the program,
// reserves a loopback port, waits until the server is ready, and stops it. It knows no
// particular server; packages redistest and pgtest build on it.
package testserver

// TB is the part of testing.TB that this package uses, so that a command can
// supply its own. Fatalf and Skipf must not return, and cleanups run last first.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	TempDir() string
}
