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

// A link buffers up to heldChunks reads of chunkBytes in each direction; after that TCP makes the sender wait.
const (
	chunkBytes = 32 << 10
	heldChunks = 1024
)

type chunk struct {
	data    []byte
	arrived time.Time
}

// link is one client's connection, and the connection to the target that the proxy opened for it.
type link struct {
	proxy  *Proxy
	client *net.TCPConn
	ended  chan struct{}

	// Guarded by proxy.mu.
	target *net.TCPConn     // nil until dialled
	holds  int              // calls of HoldExisting that have not been released
	queued [directions]int  // chunks read and not yet written
	hungUp [directions]bool // the sender has closed its side
}

func (l *link) run(addr string) {
	defer l.proxy.change(func() {
		l.endLocked()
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

// pump copies one direction of the link. It keeps reading while writes are stalled, because
// the kernel discards unread bytes if the sender resets the connection.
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
	for l.isOpen() && l.isStalledLocked(dir) {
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

func (l *link) isStalledLocked(dir direction) bool { return l.holds > 0 || l.proxy.stalled[dir] }

// deliveringLocked reports whether the target has yet to be sent some request or, if the
// client has hung up, has yet to hang up too. It is false for a closed or stalled link.
func (l *link) deliveringLocked() bool {
	if !l.isOpen() || l.isStalledLocked(requests) {
		return false
	}
	return l.queued[requests] > 0 || l.hungUp[requests] && !l.hungUp[replies]
}

func (l *link) resetLocked() {
	resetConn(l.client)
	if l.target != nil {
		resetConn(l.target)
	}
	l.endLocked()
}

func (l *link) endLocked() {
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
