// Package leaktest fails a package's tests if they leave goroutines behind.
package leaktest

import (
	"log"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// grace is longer than goleak's own: after failed dials, a go-redis pool sleeps a second before it sees that it is closed.
const grace = 3 * time.Second

// Main runs the tests, and is all that TestMain needs to call.
func Main(m *testing.M) {
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	err := goleak.Find()
	for deadline := time.Now().Add(grace); err != nil && time.Now().Before(deadline); {
		err = goleak.Find()
	}
	if err != nil {
		log.Fatal(err)
	}
}
