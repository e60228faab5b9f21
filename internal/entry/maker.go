package entry

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/settle"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

var errOtherSchema = errors.New("the entry is of another schema")

// Maker makes one cache's entries. Most fields are those of tiered.Config, and the functions among them may be nil.
type Maker[K comparable, V any] struct {
	Values[V]
	Keys Keys[K]

	TTL, NotFoundTTL, StaleFor time.Duration
	// Settle is 0 if it is off. TagMarks has the times of the recent invalidations of tags, and writes of sources.
	Settle   time.Duration
	TagMarks *settle.Marks[tags.Hash]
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

	builtFrom atomic.Pointer[[]string] // replaced whole
}

// life is how long an entry lasts.
type life struct {
	loaded, ttl time.Duration
	ends        time.Time // the hard end; zero for none
	settling    bool      // ttl is no longer than a recent write takes to settle
}

// lifeOf cuts a TTL short for the sources' ends and for recent writes.
func (m *Maker[K, V]) lifeOf(from *Origin, ttl time.Duration, ends time.Time, own []tags.Hash) life {
	l := life{loaded: from.Local, ttl: m.Jittered(ttl), ends: Sooner(ends, from.Ends)}
	if settles := m.settles(from, own); !settles.IsZero() {
		l.ttl, l.settling = min(l.ttl, max(settles.Sub(from.Wall), 0)), true
	}
	return l
}

// Found fills d with the L1 entry of a value, and returns the entry for Redis. That is nil in a cache without
// Redis, and if the entry has already expired. If [StaysLocal] reports true for the error, d may still be stored in L1.
func (m *Maker[K, V]) Found(d *Draft[V], key Key[K], value V, from *Origin) (w *wire.Value, err error) {
	defer crash.Catch(&err)
	ttl := m.TTL
	if m.TTLOf != nil {
		if own := m.TTLOf(key.Key, value); own != 0 {
			ttl = min(max(own, 0), ttl)
		}
	}
	ends := m.endOf(key.Key, value)
	*d = Draft[V]{Size: m.Keys.Size(key)}
	d.Value.Found = true
	d.Value.SetVersion(m.versionOf(value))
	var unfit error
	if m.Shared {
		if unfit = m.CheckLimits(value); unfit != nil && !StaysLocal(unfit) {
			return nil, unfit
		}
	}
	kept, size := m.keepMeasured(value)
	d.Value.Row, d.Size = kept, d.Size+size
	own, err := m.ownTags(key.Key, &d.Value)
	if err != nil {
		return nil, err
	}
	life := m.lifeOf(from, ttl, ends, own)
	m.setDeadlines(&d.Entry, life, from.Moment)
	if m.tag(d, own, from.Sources, from.Tags.Sequence); unfit != nil || !m.Shared {
		return nil, unfit
	}
	encoded, err := m.encode(d, key.Key, own)
	if err != nil {
		return nil, err
	}
	d.Size += m.unmeasured(size, encoded.Data)
	return m.wireOf(entryformat.Entry{Value: encoded.join()}, &d.Entry, life, from), nil
}

// Unstored fills d with a value that is returned to callers but stored in neither tier. It has expired, and
// has [tags.Any] for its own tags. The rest is as in a stored entry, for the sake of what is built from it.
func (m *Maker[K, V]) Unstored(d *Draft[V], key K, value V, from *Origin) {
	*d = Draft[V]{Entry: Entry[V]{Value: Item[V]{Row: value, Found: true}}}
	var ends time.Time
	_ = crash.Contain(func() error {
		d.Value.SetVersion(m.versionOf(value))
		ends = m.endOf(key, value)
		return nil
	})
	var own []tags.Hash
	if m.Tags != nil {
		own = anyTag
	}
	m.setDeadlines(&d.Entry, m.lifeOf(from, m.TTL, ends, own), from.Moment)
	m.tag(d, own, from.Sources, from.Tags.Sequence)
	if d.StaleUntil = 0; !d.Value.Settling() {
		d.Expires = 0
	}
}

// NotFound is [Maker.Found] for a row that does not exist. The draft keeps the newest version that L1 knows.
func (m *Maker[K, V]) NotFound(d *Draft[V], key Key[K], newest Version, from *Origin) *wire.Value {
	*d = Draft[V]{Size: m.Keys.Size(key)}
	d.Value.SetVersion(newest)
	own, _ := m.ownTags(key.Key, &d.Value) // only a value's tags can be invalid
	life := m.lifeOf(from, m.NotFoundTTL, time.Time{}, own)
	m.setDeadlines(&d.Entry, life, from.Moment)
	if m.tag(d, own, from.Sources, from.Tags.Sequence); !m.Shared {
		return nil
	}
	return m.wireOf(entryformat.Entry{NotFound: true}, &d.Entry, life, from)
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
	own, err := m.ownTags(key.Key, &d.Value)
	if err != nil {
		return err
	}
	m.setDeadlines(&d.Entry, life{min(now.localOf(rec.Loaded), now.Local), min(ttl, rec.Expires.Sub(rec.Loaded)), rec.Ends, rec.Settling}, now)
	m.tag(d, own, rec.Sources, 0)
	return nil
}

func (m *Maker[K, V]) setDeadlines(e *Entry[V], l life, now Moment) {
	e.Value.Loaded, e.Expires = l.loaded, Plus(l.loaded, l.ttl)
	switch {
	case !e.Value.Found:
		e.StaleUntil = e.Expires
	case m.StaleFor == Forever:
		e.StaleUntil = Forever
	default:
		e.StaleUntil = Plus(e.Expires, m.StaleFor)
	}
	if !l.ends.IsZero() {
		x := e.Value.ownExtra()
		x.ends, x.hasEnd = now.localOf(l.ends), true
		e.Expires, e.StaleUntil, e.Exact = min(e.Expires, x.ends), min(e.StaleUntil, x.ends), true
	}
	if l.settling { // an early renewal would come before the write has settled, and be no better
		e.Value.ownExtra().settling = true
		return
	}
	// The share is of the TTL alone. If it were of the time until a hard end, which a
	// reload need not move, each renewal would be followed by another, ever sooner.
	e.RenewAt(Plus(l.loaded, l.ttl-time.Duration(float64(l.ttl)*m.RenewAhead)))
}

func (m *Maker[K, V]) wireOf(rec entryformat.Entry, e *Entry[V], l life, from *Origin) *wire.Value {
	now := from.localOf(time.Now())
	if e.StaleUntil <= now {
		return nil
	}
	rec.Schema, rec.Loaded, rec.Expires = m.Schemas.Current, from.Wall, from.Wall.Add(l.ttl)
	rec.Ends, rec.Settling, rec.Sources = l.ends, l.settling, from.Sources
	w := &wire.Value{Body: rec.Body()}
	if e.Value.Found {
		w.Version = e.Value.Version()
	}
	if e.Value.Tagged() {
		w.Generation = from.Tags.Generation
	}
	if e.StaleUntil != Forever {
		w.Keep = Plus(e.StaleUntil-now, m.TombstoneTTL)
	}
	return w
}

func (m *Maker[K, V]) endOf(key K, value V) time.Time {
	if m.Expiry == nil {
		return time.Time{}
	}
	return m.Expiry(key, value)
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
