package entry

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
)

var errOtherSchema = errors.New("the entry is of another schema")

// Maker makes one cache's entries. Most fields are those of tiered.Config, and the functions among them may be nil.
type Maker[K comparable, V any] struct {
	Values[V]
	Keys Keys[K]

	TTL, NotFoundTTL, StaleFor time.Duration
	// TombstoneTTL is how long a version is remembered beyond its entry.
	TombstoneTTL time.Duration
	Jitter       float64
	// RenewAhead is 0 if no entry is renewed early.
	RenewAhead float64
	// Shared is set if entries go to Redis too.
	Shared bool

	TTLOf   func(K, V) time.Duration
	Expiry  func(K, V) time.Time
	Version func(V) int64
	Tags    func(K, V) []string
}

// Found fills d with the L1 entry of a value that was current at the given moment, and returns the entry for Redis.
// That is nil in a cache without Redis, and if the entry has already expired. If [StaysLocal] reports true for the
// error, d may still be stored in L1.
func (m *Maker[K, V]) Found(d *Draft[V], key Key[K], value V, at Moment) (w *wire.Value, err error) {
	defer crash.Catch(&err)
	ttl := m.TTL
	if m.TTLOf != nil {
		if own := m.TTLOf(key.Key, value); own != 0 {
			ttl = min(max(own, 0), ttl)
		}
	}
	var ends time.Time
	if m.Expiry != nil {
		ends = m.Expiry(key.Key, value)
	}
	ttl = m.Jittered(ttl)
	*d = Draft[V]{Size: m.Keys.Size(key)}
	d.Value.Found = true
	d.Value.SetVersion(m.versionOf(value))
	m.setDeadlines(&d.Entry, at.Local, ttl, ends, at)
	var unfit error
	if m.Shared {
		if unfit = m.CheckLimits(value); unfit != nil && !StaysLocal(unfit) {
			return nil, unfit
		}
	}
	kept, size := m.keepMeasured(value)
	d.Value.Row, d.Size = kept, d.Size+size
	if err := m.tag(d, key.Key, at.Tags.Sequence); err != nil || unfit != nil || !m.Shared {
		return nil, cmp.Or(err, unfit)
	}
	encoded, err := m.encode(d, key.Key)
	if err != nil {
		return nil, err
	}
	d.Size += m.unmeasured(size, encoded.Data)
	return m.wireOf(entryformat.Entry{Ends: ends, Value: encoded.join()}, &d.Entry, ttl, at), nil
}

// Unstored fills d with a value that is returned to callers but stored in neither tier.
func (m *Maker[K, V]) Unstored(d *Draft[V], value V, at Moment) {
	*d = Draft[V]{Entry: Entry[V]{Value: Item[V]{Row: value, Found: true, Loaded: at.Local}}}
	defer crash.Catch(new(error))
	d.Value.SetVersion(m.versionOf(value))
}

// NotFound is [Maker.Found] for a row that does not exist. The draft keeps the newest version that L1 knows.
func (m *Maker[K, V]) NotFound(d *Draft[V], key Key[K], newest Version, at Moment) *wire.Value {
	ttl := m.Jittered(m.NotFoundTTL)
	*d = Draft[V]{Size: m.Keys.Size(key)}
	m.setDeadlines(&d.Entry, at.Local, ttl, time.Time{}, at)
	d.Value.SetVersion(newest)
	_ = m.tag(d, key.Key, at.Tags.Sequence) // only a value's tags can be invalid
	if !m.Shared {
		return nil
	}
	return m.wireOf(entryformat.Entry{NotFound: true}, &d.Entry, ttl, at)
}

// Erasure returns a tombstone for Redis, which replaces an entry's value and keeps only the version.
func (m *Maker[K, V]) Erasure(version Version) *wire.Value {
	return &wire.Value{Keep: max(m.TombstoneTTL, time.Millisecond), Version: version}
}

// Decode fills d with the L1 entry for an entry from Redis. The entry lasts no longer than this cache's settings allow,
// even if the writer's clock ran ahead or its TTL was longer.
func (m *Maker[K, V]) Decode(d *Draft[V], key Key[K], rec *entryformat.Entry, now Moment) (err error) {
	defer crash.Catch(&err)
	if rec.Schema != m.Schemas.Current && rec.Schema != m.Schemas.First {
		return errOtherSchema
	}
	*d = Draft[V]{Size: m.Keys.Size(key)}
	d.Value.SetFetched(now.Local)
	ttl := m.NotFoundTTL
	if !rec.NotFound {
		if d.Value.Row, err = m.open(rec.Schema, rec.Value); err != nil {
			return err
		}
		d.Value.Found, ttl = true, m.TTL
		d.Value.SetVersion(m.versionOf(d.Value.Row))
		size := m.sizeOf(d.Value.Row)
		d.Size += size + m.unmeasured(size, rec.Value)
	}
	if err := m.tag(d, key.Key, 0); err != nil {
		return err
	}
	m.setDeadlines(&d.Entry, min(now.localOf(rec.Loaded), now.Local), min(ttl, rec.Expires.Sub(rec.Loaded)), rec.Ends, now)
	return nil
}

func (m *Maker[K, V]) setDeadlines(e *Entry[V], loaded, ttl time.Duration, ends time.Time, now Moment) {
	e.Value.Loaded, e.Expires = loaded, Plus(loaded, ttl)
	switch {
	case !e.Value.Found:
		e.StaleUntil = e.Expires
	case m.StaleFor == Forever:
		e.StaleUntil = Forever
	default:
		e.StaleUntil = Plus(e.Expires, m.StaleFor)
	}
	if !ends.IsZero() {
		local := now.localOf(ends)
		e.Expires, e.StaleUntil, e.Exact = min(e.Expires, local), min(e.StaleUntil, local), true
	}
	// The share is of the TTL alone. If it were of the time until a hard end, which a
	// reload need not move, each renewal would be followed by another, ever sooner.
	e.RenewAt(Plus(loaded, ttl-time.Duration(float64(ttl)*m.RenewAhead)))
}

func (m *Maker[K, V]) wireOf(rec entryformat.Entry, e *Entry[V], ttl time.Duration, at Moment) *wire.Value {
	now := at.localOf(time.Now())
	if e.StaleUntil <= now {
		return nil
	}
	rec.Schema, rec.Loaded, rec.Expires = m.Schemas.Current, at.Wall, at.Wall.Add(ttl)
	w := &wire.Value{Body: rec.Body()}
	if e.Value.Found {
		w.Version = e.Value.Version()
	}
	if e.Value.tagged() {
		w.Generation = at.Tags.Generation
	}
	if e.StaleUntil != Forever {
		w.Keep = Plus(e.StaleUntil-now, m.TombstoneTTL)
	}
	return w
}

// Jittered shortens ttl at random, by up to the share Jitter.
func (m *Maker[K, V]) Jittered(ttl time.Duration) time.Duration {
	return ttl - time.Duration(float64(ttl)*m.Jitter*rand.Float64())
}

func (m *Maker[K, V]) versionOf(value V) Version {
	if m.Version == nil {
		return Version{}
	}
	return entryformat.Written(m.Version(value))
}
