package testserver

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Host is the address that every server listens on.
const Host = "127.0.0.1"

// The range is below the ephemeral ports, so that no outgoing connection takes
// the port of a server while it is down.
const firstPort, lastPort = 20000, 32000

// OnFreePort calls launch with a reserved port. Another program can still bind that port
// first; if launch returns [Launch]'s error for that, it is called again with a new port.
func OnFreePort(t TB, launch func(port string) error) error {
	t.Helper()
	err := errPortTaken
	for tries := 0; tries < 5 && errors.Is(err, errPortTaken); tries++ {
		err = launch(ReservePort(t))
	}
	return err
}

// ReservePort returns a free TCP port. Until cleanup it holds the UDP port of the same
// number as a lock, so that no other test, in any process, is given that port.
func ReservePort(t TB) string {
	t.Helper()
	var err error
	for range 100 {
		port := strconv.Itoa(firstPort + rand.IntN(lastPort-firstPort))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", net.JoinHostPort(Host, port)); err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if err = CheckFree(net.JoinHostPort(Host, port)); err == nil {
			return port
		}
	}
	t.Fatalf("no free port: %v", err)
	return ""
}

// CheckFree returns an error if addr cannot be listened on.
func CheckFree(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
