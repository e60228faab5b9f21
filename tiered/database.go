package tiered

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/local"
)

var errAbsentInBatch = errors.New("LoadMany must leave absent rows out")

// database calls the user's loaders.
type database[K comparable, V any] struct {
	name      string
	load      func(context.Context, K) (V, error)
	loadMany  func(context.Context, []K) (map[K]V, error)
	normalize func(K) K
	tenant    func(K) string
	isFailure func(error) bool
	batchSize int
	timeout   time.Duration
	guard     *guard.Source
	maker     *entry.Maker[K, V]
	l1        local.View[K, V]
	marks     *keyMarks
	sources   *sources
	life      *lifetime
	counters  *counters
	warnings  *warnings
	tracer    *tracer
	watchdog  *watchdog[K, V]
}

func (d *database[K, V]) hasLoader() bool { return d.load != nil || d.loadMany != nil }

func (d *database[K, V]) keysPerQuery(batch bool) int {
	if batch && d.loadMany != nil {
		return d.batchSize
	}
	return 1
}

// request describes a query for the calls to the guard.
func (d *database[K, V]) request(b *loadBatch[K, V], calls []*call[K, V], past guard.KeyHistory) (req guard.Request, err error) {
	req = guard.Request{History: b.kind.history(past), Priority: b.kind.priority(), Nested: b.loan != nil}
	if d.tenant != nil {
		if req.Tenant, err = d.tenantOf(calls); err != nil {
			err = fmt.Errorf("the Tenant function of %s: %w", d.name, err)
			d.warnings.loadFailed(err)
		}
	}
	return req, err
}

// tenantOf returns no tenant for the keys of several. Splitting their batch would cost the database more queries.
func (d *database[K, V]) tenantOf(calls []*call[K, V]) (tenant string, err error) {
	defer crash.Catch(&err)
	tenant = d.tenant(calls[0].Key.Key)
	for _, c := range calls[1:] {
		if d.tenant(c.Key.Key) != tenant {
			return "", nil
		}
	}
	return tenant, nil
}

// admit asks whether the level and the breakers let a batch load.
func (d *database[K, V]) admit(b *loadBatch[K, V], past guard.KeyHistory) error {
	req, err := d.request(b, b.calls, past)
	if err != nil {
		return err
	}
	return d.guard.Admit(req)
}

// rows is what a loader has found.
type rows[K comparable, V any] struct {
	many    map[K]V // from LoadMany
	one     V       // from a loader of one key, if hasOne is set
	hasOne  bool
	unasked bool   // many has a key that was not asked for
	standIn error  // set if the loader read a stale value or a fallback, so that the rows are not fresh
	notes   *notes // what else it read
}

func (r *rows[K, V]) get(key K) (value V, found bool) {
	if r.hasOne {
		return r.one, true
	}
	value, found = r.many[key]
	return value, found
}

// query is one call of the user's loader, and what that has found.
type query[K comparable, V any] struct {
	callers[K, V]
	permit guard.Permit
	load   loadContext
	found  rows[K, V]
	span   span
	place  int // in the watchdog's list, from 1; the watchdog's lock guards it
}

// run runs the user's loader on this goroutine, and holds the query's slot until that returns.
//
// If a shared load outlasts its deadline or the group, or ends its goroutine, the watchdog
// finishes the batch, so that its readers do not wait for ever. run then never returns.
func (d *database[K, V]) run(q *query[K, V]) (*rows[K, V], backoff.Result) {
	b, calls, began := q.batch, q.calls, q.permit.Started()
	ctx, span := d.tracer.startInner(b.ctx, "load")
	q.span, q.load = span, loadContext{
		parent: ctx, shared: !b.kind.alone(), began: began, deadline: began.Add(d.timeout),
		group: d.life, permit: &q.permit, outer: b.outer, cache: d.name, uncached: b.uncached(), checkedHits: b.checkedHits,
	}
	load, found := &q.load, &q.found
	load.notes.begin(d.sources)
	load.scope, load.recentlyWritten = scopeOf(ctx), d.noteWrites(calls, began)
	load.scope.notes, found.notes = &load.notes, &load.notes
	if len(calls) == 1 {
		load.key = &calls[0].Key.Text
	}
	for _, c := range calls {
		c.State.load.Store(load)
	}
	if load.shared && !d.watchdog.watch(q) {
		return found, d.record(q, ErrClosed, guard.Inconclusive, true)
	}

	returned := false
	defer func() {
		if returned {
			return
		}
		q.permit.Release()
		if load.cancel(); !load.shared {
			d.record(q, crash.ErrExited, guard.Inconclusive, false)
		} else if b.abandoned = true; d.watchdog.forget(q) {
			d.watchdog.giveUp(q, crash.ErrExited)
		}
	}()
	outcome, err := d.callLoader(load, b, calls, found)
	if load.shared && !d.watchdog.forget(q) {
		runtime.Goexit() // the watchdog has taken the batch over
	}
	load.cancel()
	returned, found.standIn = true, load.notes.standInCause()
	if found.standIn != nil && err == nil && load.shared && !errors.Is(found.standIn, errRenewing) {
		d.warnings.add(warnBuiltOnStandIn, calls[0].Key.Text, found.standIn)
	}
	return found, d.record(q, err, outcome, true)
}

// record tells the guard, the span and the counters how a query has ended. If its loader has just returned, it also frees its slot.
func (d *database[K, V]) record(q *query[K, V], err error, outcome guard.Outcome, returned bool) (result backoff.Result) {
	load, closed := &q.load, err != nil && d.life.ended()
	took := time.Since(load.began)
	if closed {
		outcome = guard.Inconclusive
	}
	if result.Outcome = outcome; returned {
		result.History = q.permit.End(outcome, took)
	} else {
		result.History = q.permit.Record(outcome)
	}
	if endCalls(q.span, q.calls, err); closed {
		return backoff.Result{Err: ErrClosed, Outcome: outcome}
	}
	if load.checkedHits > 0 {
		d.guard.CountCheck(len(q.calls), load.began, outcome)
	}
	if errors.Is(err, context.DeadlineExceeded) && took >= d.timeout {
		err = fmt.Errorf("no result within LoadTimeout (%v): %w", d.timeout, err)
	}
	d.counters.countLoad(returned && (q.found.hasOne || len(q.found.many) > 0), err, took)
	if err != nil {
		result.Err = fmt.Errorf("tiered: loading from %s: %w", d.name, err)
		d.warnings.loadFailed(err)
	}
	if errors.Is(err, errAbsentInBatch) {
		result.Outcome = guard.Inconclusive // a failed batch would be split, and for one key the error would pass for not-found
	}
	return result
}

// callLoader calls the loader that fits the request, puts its rows in found, and
// says what the result shows of the database. Not-found is no error here.
func (d *database[K, V]) callLoader(ctx *loadContext, b *loadBatch[K, V], calls []*call[K, V], found *rows[K, V]) (outcome guard.Outcome, err error) {
	failed := guard.Failed
	if b.kind == kindNoStoreRead { // the caller's transaction may be at fault, not the database
		failed = guard.Inconclusive
	}
	outcome = failed //nolint:wastedassign // returned if the loader panics
	defer crash.Catch(&err)
	openScope()
	defer closeScope()
	switch {
	case b.loadOne != nil:
		found.one, err = b.loadOne(ctx)
		found.hasOne = err == nil
	case d.load != nil && (!b.batch || d.loadMany == nil):
		found.one, err = d.load(ctx, calls[0].Key.Key)
		found.hasOne = err == nil
	default:
		err = d.callLoadMany(ctx, calls, found)
	}
	switch {
	case err == nil, errors.Is(err, ErrNotFound):
		return guard.Succeeded, nil
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrCycle): // of another cache that the loader read
		return guard.Inconclusive, err
	case !ctx.shared && b.ctx.Err() != nil, b.kind == kindCheck && errors.Is(ctx.Err(), context.Canceled): // its caller has left
		return guard.Inconclusive, err
	case errors.As(err, new(excusedError)), d.isFailure != nil && ctx.Err() == nil && !d.isFailure(err):
		return guard.Succeeded, err
	}
	return failed, err
}

func (d *database[K, V]) callLoadMany(ctx context.Context, calls []*call[K, V], found *rows[K, V]) (err error) {
	keys := make([]K, len(calls))
	for i, c := range calls {
		keys[i] = c.Key.Key
	}
	// The error does not say which row is absent, and must not be taken for any key's answer.
	if found.many, err = d.loadMany(ctx, keys); len(calls) > 1 && errors.Is(err, ErrNotFound) {
		return fmt.Errorf("%w, but it returned: %s", errAbsentInBatch, err.Error())
	}
	if d.normalize != nil {
		found.many = underNormalKeys(found.many, d.normalize)
	}
	asked := make(map[K]struct{}, len(calls)) // calls that are not shared may repeat a key
	absent := ""
	for _, c := range calls {
		if _, ok := found.many[c.Key.Key]; ok {
			asked[c.Key.Key] = struct{}{}
		} else {
			absent = c.Key.Text
		}
	}
	if found.unasked = err == nil && len(found.many) > len(asked); found.unasked {
		d.warnings.add(warnUnaskedKey, absent, nil)
	}
	return err
}

// underNormalKeys normalizes the keys of rows, which the database may spell otherwise.
// Of several rows for one key, it prefers the one whose key is normal already.
func underNormalKeys[K comparable, V any](rows map[K]V, normalize func(K) K) map[K]V {
	normal := make(map[K]V, len(rows))
	for key, row := range rows {
		key = normalize(key)
		if exact, ok := rows[key]; ok {
			row = exact
		}
		normal[key] = row
	}
	return normal
}
