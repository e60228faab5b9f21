package zones

import (
	"sync/atomic"
	"time"
)

const (
	usesUTC uint32 = 1 << iota
	usesLocal
	usesOthers
)

// Usage notes which zones a program's times are in, to tell the zone of a time that was stored with only its offset.
// The zero Usage has seen none. It is safe for concurrent use.
type Usage struct{ seen atomic.Uint32 }

// Note records the zone of a time that the program has made, as opposed to one that was decoded.
func (u *Usage) Note(t time.Time) {
	kind := usesOthers
	if _, offset := t.Zone(); offset == 0 && isFixed(t) {
		kind = usesUTC
	} else if t.Location() == time.Local {
		kind = usesLocal
	}
	if !t.IsZero() && u.seen.Load()&kind == 0 {
		u.seen.Or(kind)
	}
}

// Place puts a decoded time in the zone that its offset stands for. It succeeds only if the program has used no zones
// but UTC and the local one, and exactly one of the zones that it has used has the time's offset.
func (u *Usage) Place(t time.Time) (placed time.Time, ok bool) {
	seen := u.seen.Load()
	_, offset := t.Zone()
	_, localOffset := t.Local().Zone()
	switch utc, local := seen&usesUTC != 0 && offset == 0, seen&usesLocal != 0 && offset == localOffset; {
	case t.IsZero():
		return t, true
	case seen&usesOthers != 0 || utc == local:
		return t, false
	case utc:
		return t.UTC(), true
	}
	return t.Local(), true
}
