// Package faultproxy is a loopback TCP proxy that stalls, delays, cuts and
// refuses connections on demand.
package faultproxy

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

const dialTimeout = 5 * time.Second

// Proxy forwards connections to one target. It is safe for concurrent use.
type Proxy struct {
	listener *net.TCPListener
	running  sync.WaitGroup

	mu       sync.Mutex // guards what follows, and the state of every link
	changed  sync.Cond
	target   string
	links    map[*link]struct{}
	stalled  [directions]bool
	delay    time.Duration
	refusing bool
	rate     int       // bytes of replies a second; 0 for no limit
	freeAt   time.Time // when the replies so far will have been sent, at that rate
}

// Start listens on a free loopback port and forwards to target, a host:port.
func Start(target string) (*Proxy, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	p := &Proxy{target: target, listener: listener, links: map[*link]struct{}{}}
	p.changed.L = &p.mu
	p.running.Go(p.serve)
	return p, nil
}

// Addr returns the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Stall holds the bytes of all connections, new ones too, in both directions.
func (p *Proxy) Stall() {
	p.change(func() { p.stalled = [directions]bool{requests: true, replies: true} })
}

// StallReplies lets requests reach the target and holds what it answers.
func (p *Proxy) StallReplies() {
	p.change(func() { p.stalled = [directions]bool{replies: true} })
}

// Resume ends a stall. Held requests reach the target even if their client has
// hung up since.
func (p *Proxy) Resume() {
	p.change(func() { p.stalled = [directions]bool{} })
}

// Delay adds d to every round trip, by making replies late. Zero ends it.
func (p *Proxy) Delay(d time.Duration) {
	p.change(func() { p.delay = d })
}

// Throttle passes the replies of all connections together at this many bytes a second. Zero ends it.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.change(func() { p.rate = bytesPerSecond })
}

// Retarget sends new connections to another host:port, and leaves existing ones where they are.
func (p *Proxy) Retarget(target string) {
	p.change(func() { p.target = target })
}

// Refuse resets each new connection at once and leaves existing ones alone:
// follow it with Cut for an outage. The port stays bound, so that nothing else
// can take it meanwhile.
func (p *Proxy) Refuse() {
	p.change(func() { p.refusing = true })
}

// Accept undoes Refuse.
func (p *Proxy) Accept() {
	p.change(func() { p.refusing = false })
}

// Cut resets every existing connection and discards the bytes that it held.
func (p *Proxy) Cut() {
	p.change(func() {
		for l := range p.links {
			l.resetLocked()
		}
	})
}

// HoldExisting stalls the connections that are open now and lets new ones pass.
// Calling release ends that stall, and waits until the held requests have been sent to
// the target. If a client has hung up, it also waits for the target to hang up, which
// shows that the target has read them all.
func (p *Proxy) HoldExisting() (release func()) {
	var held []*link
	p.change(func() {
		held = slices.Collect(maps.Keys(p.links))
		for _, l := range held {
			l.holds++
		}
	})
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, l := range held {
			l.holds--
		}
		p.changed.Broadcast()
		for slices.ContainsFunc(held, (*link).deliveringLocked) {
			p.changed.Wait()
		}
	})
}

// Close resets every connection, frees the port and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.Refuse()
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	p.changed.Broadcast()
}

func (p *Proxy) serve() {
	for {
		client, err := p.listener.AcceptTCP()
		if err != nil {
			return
		}
		p.change(func() {
			if p.refusing {
				resetConn(client)
				return
			}
			l := &link{proxy: p, client: client, ended: make(chan struct{})}
			p.links[l] = struct{}{}
			target := p.target
			p.running.Go(func() { l.run(target) })
		})
	}
}
