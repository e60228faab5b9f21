package faultproxy

import (
	"bytes"
	"net"
	"sync"
	"time"
)

type direction int

const (
	requests direction = iota
	replies
	directions
)

// A link holds this much in each direction; after that TCP makes the sender wait.
const (
	chunkBytes = 32 << 10
	heldChunks = 1024
)

type chunk struct {
	data    []byte
	arrived time.Time
}

// link is one client's connection and its counterpart to the target.
type link struct {
	proxy  *Proxy
	client *net.TCPConn
	ended  chan struct{}

	// Guarded by proxy.mu.
	target *net.TCPConn // nil until dialled
	holds  int
	queued [directions]int
	hungUp [directions]bool
}

func (l *link) run(addr string) {
	defer l.proxy.change(func() {
		l.end()
		delete(l.proxy.links, l)
	})
	conn, err := net.DialTimeout("tcp", addr, dialTimeout)
	if err != nil {
		resetConn(l.client)
		return
	}
	target := conn.(*net.TCPConn)
	l.proxy.change(func() { l.target = target })
	if !l.isOpen() {
		return // cut while dialling
	}

	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(requests, l.client, target) })
	pumps.Go(func() { l.pump(replies, target, l.client) })
	pumps.Wait()
}

// pump reads ahead of delivery, because a sender that hangs up with a reset
// would take its unread bytes with it.
func (l *link) pump(dir direction, from, to *net.TCPConn) {
	chunks := make(chan chunk, heldChunks)
	go l.read(dir, from, chunks)
	for c := range chunks {
		if l.awaitTurn(dir, c) {
			// A receiver that has gone must not stop the other direction.
			_, _ = to.Write(c.data)
		}
		l.proxy.change(func() { l.queued[dir]-- })
	}
	if l.awaitTurn(dir, chunk{}) {
		_ = to.CloseWrite()
	}
}

func (l *link) read(dir direction, from *net.TCPConn, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, chunkBytes)
	for {
		n, err := from.Read(buf)
		if err != nil {
			l.proxy.change(func() { l.hungUp[dir] = true })
			return
		}
		l.proxy.change(func() { l.queued[dir]++ })
		chunks <- chunk{bytes.Clone(buf[:n]), time.Now()}
	}
}

// awaitTurn waits out stalls, the delay and the throttle, and reports whether the link is still open.
func (l *link) awaitTurn(dir direction, c chunk) bool {
	p := l.proxy
	p.mu.Lock()
	for l.isOpen() && l.isStalled(dir) {
		p.changed.Wait()
	}
	late := time.Until(c.arrived.Add(p.delay))
	if dir == replies && p.rate > 0 {
		passing := time.Duration(len(c.data)) * time.Second / time.Duration(p.rate)
		p.freeAt = time.Now().Add(max(time.Until(p.freeAt), 0) + passing)
		late = max(late, time.Until(p.freeAt))
	}
	p.mu.Unlock()

	if dir == replies && late > 0 {
		select {
		case <-time.After(late):
		case <-l.ended:
		}
	}
	return l.isOpen()
}

func (l *link) isOpen() bool {
	select {
	case <-l.ended:
		return false
	default:
		return true
	}
}

// The methods below need proxy.mu held.

func (l *link) isStalled(dir direction) bool { return l.holds > 0 || l.proxy.stalled[dir] }

// delivering reports whether requests are on their way to the target.
func (l *link) delivering() bool {
	if !l.isOpen() || l.isStalled(requests) {
		return false
	}
	return l.queued[requests] > 0 || l.hungUp[requests] && !l.hungUp[replies]
}

func (l *link) reset() {
	resetConn(l.client)
	if l.target != nil {
		resetConn(l.target)
	}
	l.end()
}

func (l *link) end() {
	if l.isOpen() {
		close(l.ended)
	}
	_ = l.client.Close()
	if l.target != nil {
		_ = l.target.Close()
	}
}

func resetConn(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
