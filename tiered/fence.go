package tiered

import "github.com/tiercache/tiercache/internal/record"

// writers tracks the Sets of one key that are on their way through Redis. If
// another write lands meanwhile, nobody can tell which was later, and L1 keeps neither.
type writers struct {
	count  int
	writes uint64 // how many have landed since the first of them began
}

// write is one Set's view of its key's writers.
type write struct {
	*writers
	seen uint64
}

func (c *Cache[K, V]) beginWrite(key K) write {
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.writers[key]
	if w == nil {
		if s.writers == nil {
			s.writers = map[K]*writers{}
		}
		w = new(writers)
		s.writers[key] = w
	}
	w.count++
	return write{w, w.writes}
}

func (c *Cache[K, V]) endWrite(key K) {
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.writers[key]
	if w.count--; w.count == 0 {
		delete(s.writers, key)
	}
}

// commit puts a written value in L1, unless something has happened to its key since w began.
func (c *Cache[K, V]) commit(key K, e *entry[V], w *write) error {
	defer c.l1.Settle()
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Value.mark.Below(c.newestMark(key)) {
		return ErrOutdated
	}
	overtaken := w != nil && w.writes != w.seen || e.Epoch != c.l1.Epoch()
	s.overrule(key)
	if overtaken {
		c.remove(key, e.Value.mark)
	} else {
		c.l1.Put(key, e, e.Value.size)
	}
	return nil
}

// drop invalidates a key in this process.
func (c *Cache[K, V]) drop(key K, mark record.Mark) {
	defer c.l1.Settle()
	s := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overrule(key)
	c.remove(key, mark)
}

// overrule keeps whatever is under way for the key out of L1, and later readers out of its flight.
func (s *shard[K, V]) overrule(key K) {
	if f := s.flights[key]; f != nil {
		f.void.Store(true)
		delete(s.flights, key)
	}
	if w := s.writers[key]; w != nil {
		w.writes++
	}
}
