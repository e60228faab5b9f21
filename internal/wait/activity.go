package wait

import "sync/atomic"

// Activity lets a periodic job sleep while nothing happens, so that an idle process has no timer ticking.
type Activity struct {
	noted atomic.Bool
	began Bell
}

// NewActivity returns one in which nothing has happened.
func NewActivity() *Activity { return &Activity{began: NewBell()} }

// Note says that something has happened. Only the first call after a Take writes to memory.
func (a *Activity) Note() {
	if !a.noted.Load() && !a.noted.Swap(true) {
		a.began.Ring()
	}
}

// Take reports whether anything has happened since the last Take.
func (a *Activity) Take() bool {
	select {
	case <-a.began:
	default:
	}
	return a.noted.Swap(false)
}

// Began delivers once something has happened since the last Take.
func (a *Activity) Began() <-chan struct{} { return a.began }
