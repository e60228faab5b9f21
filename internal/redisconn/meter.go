package redisconn

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// handshakeReads covers HELLO, and AUTH or SELECT after it.
	handshakeReads = 2
	writePiece     = 256 << 10
	lastLook       = time.Millisecond
)

// Meter is a hook that sees requests to one server advance before they are complete.
type Meter struct {
	dialHookOnly
	advances atomic.Uint64
	dials    atomic.Int32
}

// Advances counts the steps of handshakes, and the further pieces of long requests
// and replies. A reply that comes in one piece is none, since it ends its request.
func (m *Meter) Advances() uint64 { return m.advances.Load() }

// Dialling reports whether a connection is being opened.
func (m *Meter) Dialling() bool { return m.dials.Load() > 0 }

// DialHook meters each new connection.
func (m *Meter) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		m.dials.Add(1)
		defer m.dials.Add(-1)
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		metered := &meteredConn{Conn: conn, meter: m}
		if socket, ok := conn.(syscall.Conn); ok {
			return meteredSocket{metered, socket}, nil
		}
		return metered, nil
	}
}

type meteredConn struct {
	net.Conn
	meter *Meter
	reads atomic.Uint64
	asked atomic.Bool // nothing has been read since the last write
}

// meteredSocket leaves go-redis its check of idle connections.
type meteredSocket struct {
	*meteredConn
	socket syscall.Conn
}

func (s meteredSocket) SyscallConn() (syscall.RawConn, error) { return s.socket.SyscallConn() }

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	// A process that is short of CPU can miss a deadline with the reply already in its socket.
	if n == 0 && errors.Is(err, os.ErrDeadlineExceeded) && c.SetReadDeadline(time.Now().Add(lastLook)) == nil {
		n, err = c.Conn.Read(p)
	}
	if n > 0 {
		if first := c.asked.Swap(false); c.reads.Add(1) <= handshakeReads || !first {
			c.meter.advances.Add(1)
		}
	}
	return n, err
}

func (c *meteredConn) Write(p []byte) (written int, err error) {
	c.asked.Store(true)
	for piece := range slices.Chunk(p, writePiece) {
		if written > 0 {
			c.meter.advances.Add(1)
		}
		n, err := c.Conn.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
