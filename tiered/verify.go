package tiered

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wait"
)

// The limits that [Verdict] states.
const verifyTries, maxListedReads, maxListedWrites, maxJSONBytes = 3, 100, 20, 4 << 10

// verifyGrace is how long a write may take from its commit until this instance has heard of it.
const verifyGrace, maxSearchTime = time.Second, 2 * time.Second

var errUnaskedRows = errors.New("LoadMany has returned rows under other keys than the one asked for")

func (c *Cache[K, V]) verify(ctx context.Context, text string) (v Verdict, err error) {
	key, err := c.keyToInspect(text)
	if err != nil {
		return v, err
	}
	held := c.copiesOf(ctx, key)
	var source *entry.Entry[V]
	// A write that has committed makes a right copy look wrong until it has invalidated
	// that. So a difference counts only if the tiers still hold the same a little later.
	for try := 1; ; try++ {
		if v, source = c.compare(ctx, key, held); v.Finding != FoundDifferent && v.Finding != FoundStale {
			break
		}
		wait.Sleep(ctx, patienceWithin(ctx, verifyGrace))
		after := c.copiesOf(ctx, key)
		if after.l1 == held.l1 && after.stored.Loaded.Equal(held.stored.Loaded) && c.filtered(key) == v.Filtered {
			break
		} else if try == verifyTries {
			v.Finding = FoundChanging
			break
		}
		held = after
	}
	search, cancel := context.WithTimeout(ctx, patienceWithin(ctx, maxSearchTime))
	defer cancel()
	c.searchLog(search, &v, key.Text, held.l1, held.l2, source)
	return v, ctx.Err()
}

// patienceWithin shortens a wait so that it leaves half of the time that ctx has.
func patienceWithin(ctx context.Context, d time.Duration) time.Duration {
	if deadline, has := ctx.Deadline(); has {
		return min(d, time.Until(deadline)/2)
	}
	return d
}

// filtered reports whether the filter would turn a read of the key away.
func (c *Cache[K, V]) filtered(key entry.Key[K]) bool {
	return c.local.StaleEntry(key.Key) == nil && c.filter.RulesOut(key.Text)
}

// compare loads the key, and returns the verdict on the given copies and the loaded entry, if there is one.
func (c *Cache[K, V]) compare(ctx context.Context, key entry.Key[K], held copies[V]) (v Verdict, source *entry.Entry[V]) {
	v.L2Err, v.Filtered = held.l2Err, c.filtered(key)
	trail := &readTrail{sources: &c.group.sources}
	if source, v.SourceErr = c.loadUncached(ctx, key, trail); source != nil {
		v.Source = new(c.describeRow(key.Key, source))
	}
	v.Reads, v.MoreReads = trail.list()
	v.L1, v.L2 = c.verifyCopy(key.Key, held.l1, TierL1, source), c.verifyCopy(key.Key, held.l2, TierL2, source)
	if v.L2 != nil {
		v.L2.EncodedBytes = len(held.stored.Value)
	}
	v.Finding = v.finding()
	return v, source
}

// loadUncached asks the loader as under [NoStore]. The caches that the loader reads then ask theirs, and nothing is stored.
func (c *Cache[K, V]) loadUncached(ctx context.Context, key entry.Key[K], trail *readTrail) (*entry.Entry[V], error) {
	switch {
	case c.cfg.ValidKey != nil && !c.cfg.ValidKey(key.Key): // the loader may rely on never getting such a key
		return new(entry.Entry[V]), nil
	case !c.loader.database.hasLoader():
		return nil, ErrNoLoader
	}
	openScope()
	defer closeScope()
	waiters := []waiter[K, V]{{key: key}}
	c.loader.loadAlone(withScope(ctx, scope{underNoStore: true, trail: trail}), waiters, request[K, V]{kind: kindNoStoreRead})
	switch s := &waiters[0].call.State; {
	case s.err != nil:
		return nil, s.err
	case s.unconfirmed:
		return nil, errUnaskedRows
	default:
		return &s.draft.Entry, nil
	}
}

// verifyCopy returns nil for no entry. source may be nil too.
func (c *Cache[K, V]) verifyCopy(key K, e *entry.Entry[V], tier Tier, source *entry.Entry[V]) *VerifiedCopy {
	if e == nil {
		return nil
	}
	verified := &VerifiedCopy{CopyStatus: *c.describe(e, tier), RowStatus: c.describeRow(key, e)}
	switch {
	case source == nil:
	case e.Value.Found != source.Value.Found:
		verified.Difference = "existence"
	case e.Value.Found:
		verified.Difference = c.maker.Difference(e.Value.Row, source.Value.Row)
	}
	return verified
}

func (c *Cache[K, V]) describeRow(key K, e *entry.Entry[V]) RowStatus {
	row := RowStatus{Found: e.Value.Found, BuiltFrom: slices.Sorted(slices.Values(entry.BasisOf(e, c.local.Moment).Caches))}
	if !row.Found {
		return row
	}
	// If one of the user's functions panics, the rest of the verdict is still of use.
	_ = crash.Contain(func() error {
		value := c.reader.ownCopy(e.Value.Row)
		if row.Bytes = c.maker.Bytes(e.Value.Row); c.cfg.Version != nil {
			row.Version = new(c.cfg.Version(value))
		}
		if c.cfg.Tags != nil {
			row.Tags = slices.Clone(c.cfg.Tags(key, value))
		}
		if err := c.maker.CheckLimits(value); err != nil {
			return err
		}
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(value)
		row.JSON = cutTo(maxJSONBytes, strings.TrimSpace(text.String()))
		return err
	})
	return row
}

func (v *Verdict) finding() Finding {
	held := slices.DeleteFunc([]*VerifiedCopy{v.L1, v.L2}, func(c *VerifiedCopy) bool { return c == nil })
	differs := func(c *VerifiedCopy) bool { return c.Difference != "" }
	switch {
	case v.Source == nil:
		return FoundUnknown
	case slices.ContainsFunc(held, v.Source.olderThan):
		return FoundBehind
	case v.Filtered && v.Source.Found,
		slices.ContainsFunc(held, func(c *VerifiedCopy) bool { return differs(c) && c.FreshFor > 0 && !c.Suspect }):
		return FoundDifferent
	case slices.ContainsFunc(held, differs):
		return FoundStale
	case len(held) > 0:
		return FoundSame
	case v.L2Err != nil:
		return FoundUnknown
	}
	return FoundUncached
}

func (row *RowStatus) olderThan(c *VerifiedCopy) bool {
	return row.Version != nil && c.Version != nil && *row.Version < *c.Version
}
