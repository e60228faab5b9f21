package pgtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Below the ports that systems hand out by themselves, so that no outgoing
// connection takes the port of a server while it is down.
const firstPort, lastPort = 19000, 20000

// reserveAddr holds the UDP port of the same number until cleanup, which keeps other tests away.
func reserveAddr(t testing.TB) string {
	t.Helper()
	for tries := 0; ; tries++ {
		addr := fmt.Sprint("127.0.0.1:", firstPort+rand.IntN(lastPort-firstPort))
		claim, err := net.ListenPacket("udp", addr)
		if err == nil || tries == 100 {
			must(t, "reserve a port", err)
			t.Cleanup(func() { _ = claim.Close() })
			return addr
		}
	}
}
