package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	host = "127.0.0.1"

	// Below the ports that systems hand out by themselves, so that no outgoing
	// connection takes the port of a server while it is down.
	firstPort, lastPort = 20000, 32000
)

// reservePort returns a free TCP port. It holds the UDP port of that number
// until cleanup, which keeps other users of this package, in any process, away.
func reservePort(t TB) string {
	t.Helper()
	var err error
	for range 100 {
		port := strconv.Itoa(firstPort + rand.IntN(lastPort-firstPort))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", net.JoinHostPort(host, port)); err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if err = checkFree(net.JoinHostPort(host, port)); err == nil {
			return port
		}
	}
	t.Fatalf("redistest: no free port: %v", err)
	return ""
}

func checkFree(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
