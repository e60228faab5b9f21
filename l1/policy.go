package l1

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// windowShare of the budget holds new entries unconditionally. Ristretto
	// alone turns a key away until it has been asked for often.
	windowShare = 0.2
	// reportBurst is where Ristretto's counters saturate.
	reportBurst = 15
	// reportsPerTurnover is how many more hits each entry may report while as
	// many entries come in as the cache holds. It keeps a hot key's counter
	// ahead of Ristretto's ageing.
	reportsPerTurnover = 8

	// maxBacklog keeps Ristretto's buffer far from full, where it drops inserts.
	maxBacklog = 1024
	// minSlack spares a cache of few entries a wait on each insert.
	minSlack = 32
	// offersAtOnce entries leave the window of a full cache together, since waking Ristretto costs more than an offer.
	offersAtOnce = 16
)

// policy decides what stays: a first-in, first-out window, and Ristretto behind it.
type policy[K comparable, V any] struct {
	allowance atomic.Uint32
	_         [60]byte

	cache        *Cache[K, V]
	capacity     int64
	windowBudget int64
	slack        int64 // by how much the cache may run over before a writer waits for Ristretto

	alive  sync.RWMutex // held for reading around each call of main, which panics if closed in use
	closed bool
	main   *ristretto.Cache[uint64, *node[K, V]]

	overfull atomic.Bool

	mu          sync.Mutex // guards the rest
	head, tail  *node[K, V]
	windowCost  int64
	untilRaise  int   // entries to come in before the allowance grows
	backlog     int   // offers since Ristretto last caught up
	backlogCost int64 // and their cost, which no budget covers yet
}

func newPolicy[K comparable, V any](c *Cache[K, V], shares shares) (*policy[K, V], error) {
	p := &policy[K, V]{cache: c, capacity: shares.capacity}
	p.windowBudget = int64(float64(p.capacity) * windowShare)
	p.slack = max(p.capacity/64, min(p.capacity/4, minSlack))
	var err error
	p.main, err = ristretto.NewCache(&ristretto.Config[uint64, *node[K, V]]{
		NumCounters:        shares.counters,
		MaxCost:            p.capacity - p.windowBudget,
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnExit:             c.evict,
	})
	if err != nil {
		return nil, fmt.Errorf("l1: %w", err)
	}
	return p, nil
}

// report tells Ristretto of a hit. That costs several times what the hit does,
// so each node has an allowance, which grows only as other entries come in:
// while nothing has to be evicted, frequencies decide nothing.
func (p *policy[K, V]) report(n *node[K, V]) {
	allowance := p.allowance.Load()
	left := min(allowance-n.reported.Load(), reportBurst)
	if left == 0 {
		return
	}
	n.reported.Store(allowance - left + 1)
	n.heat.Add(1)
	p.count(n)
}

func (p *policy[K, V]) count(n *node[K, V]) {
	p.alive.RLock()
	defer p.alive.RUnlock()
	if !p.closed {
		p.main.Get(p.cache.hash(n.key))
	}
}

// enter puts a new node at the back of the window.
func (p *policy[K, V]) enter(n *node[K, V]) {
	n.heat.Add(1)
	p.count(n)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tail == nil {
		p.head = n
	} else {
		p.tail.next = n
	}
	p.tail = n
	if p.windowCost += n.cost; p.windowCost > p.windowBudget {
		p.overfull.Store(true)
	}
	if p.untilRaise--; p.untilRaise <= 0 {
		p.untilRaise = p.cache.index.Size() / reportsPerTurnover
		p.allowance.Add(1)
	}
}

// settle offers Ristretto what no longer fits the window.
func (p *policy[K, V]) settle() {
	if !p.overfull.Load() || !p.overfull.Swap(false) {
		return
	}
	p.alive.RLock()
	defer p.alive.RUnlock()
	full := p.cache.used.Load() > p.capacity // until then, no entry may be put at risk early
	for offers := 0; !p.closed; offers++ {
		keep := p.windowBudget
		if full && offers < offersAtOnce {
			keep -= keep / 2
		}
		n, catchUp := p.popAbove(keep)
		if n == nil {
			return
		}
		if n.entry.Load() != nil {
			n.admitted.Store(true)
			if !p.main.Set(p.cache.hash(n.key), n, n.cost) {
				p.cache.evict(n)
			}
		}
		if catchUp {
			p.main.Wait()
		}
	}
}

func (p *policy[K, V]) popAbove(keep int64) (n *node[K, V], catchUp bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.windowCost <= keep {
		return nil, false
	}
	n = p.head
	if p.head, n.next = n.next, nil; p.head == nil {
		p.tail = nil
	}
	p.windowCost -= n.cost
	p.backlog++
	p.backlogCost += n.cost
	if p.backlog >= maxBacklog || p.backlogCost > p.slack {
		p.backlog, p.backlogCost, catchUp = 0, 0, true
	}
	return n, catchUp
}

// forget frees the room of a node that was removed. One that is still in the
// window frees it when it reaches the front.
func (p *policy[K, V]) forget(n *node[K, V]) {
	if !n.admitted.Load() {
		return
	}
	p.alive.RLock()
	defer p.alive.RUnlock()
	if !p.closed {
		p.main.Del(p.cache.hash(n.key))
	}
}

func (p *policy[K, V]) close() {
	p.alive.Lock()
	defer p.alive.Unlock()
	p.closed = true
	p.main.Close()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.head, p.tail, p.windowCost = nil, nil, 0
}
