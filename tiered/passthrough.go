package tiered

// A read under the pass-through switch is an ordinary miss, but for three things: it skips Redis, nothing
// is stored, and it takes only a load that began after it did. So the guard, LoadTimeout and the back-off of
// failing keys all work as they do for any miss, and a hot key costs the database one query at a time.

// applyPassThrough marks a request and its waiters while the switch is on.
func (r *reader[K, V]) applyPassThrough(waiters []waiter[K, V], req *request[K, V]) {
	if r.passThrough.Load() {
		req.kind = kindPassThrough
		for i := range waiters {
			waiters[i].uncached, waiters[i].seat.StoresNothing = true, true
		}
	}
}

// missedTheLoad reports whether pass-through keeps a waiter from taking the answer of its call,
// which is done. That answer has come from Redis, or from a query that may be older than the read.
func (w *waiter[K, V]) missedTheLoad(req *request[K, V]) bool {
	s := &w.call.State
	answered := s.err == nil || s.excused.Load()
	return req.kind == kindPassThrough && answered && (w.late || s.load.Load() == nil)
}
