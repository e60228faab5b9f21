package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// batchSize bounds the feed's memory, and what it can leave in the outbox.
	batchSize  = 500
	redisRetry = 50 * time.Millisecond
)

// batch holds the invalidations that Redis has yet to confirm.
type batch struct {
	tables []Table
	rules  [][]pendingRule // by table
	size   int             // keys, tags and clears
	types  *pgtype.Map
	status *status
}

type pendingRule struct {
	pending
	caches     []tiered.Handle
	clearCause string // if set, the caches are to be cleared
}

func newBatch(tables []Table, status *status) *batch {
	b := &batch{tables: tables, rules: make([][]pendingRule, len(tables)), types: pgtype.NewMap(), status: status}
	for i, table := range tables {
		for _, rule := range table.Rules {
			b.rules[i] = append(b.rules[i], pendingRule{pending: rule.newPending(), caches: rule.caches})
		}
	}
	return b
}

// invalidate runs the rules on the changes, and returns nil once Redis has confirmed all of the batch, which is then empty.
func (b *batch) invalidate(ctx context.Context, changes []change) error {
	for _, c := range changes {
		b.add(c)
		if b.size >= batchSize {
			if err := b.send(ctx); err != nil {
				return err
			}
		}
	}
	return b.send(ctx)
}

func (b *batch) add(c change) {
	table, failure := b.tables[c.table], c.unreadable
	for i := range b.rules[c.table] {
		rule := &b.rules[c.table][i]
		before, err := rule.len(), c.unreadable
		for _, state := range c.states {
			err = cmp.Or(err, b.runOn(rule, table, state))
		}
		if b.size += rule.len() - before; err != nil {
			failure = err
			b.addRuleClear(c.table, i, causeUnmapped)
		}
	}
	b.status.countRow(table.Name, failure)
}

// runOn runs a rule on each spelling of a row that can give it other keys. It fails only if the rule can read neither: the
// program scans its queries as the rule does, and so has no keys in a spelling that cannot be scanned.
func (b *batch) runOn(rule *pendingRule, table Table, s state) error {
	plain := Row{&rowData{columns: table.Columns, cells: s.cells, types: b.types}}
	err := rule.run(plain)
	sameText := func(a, b cell) bool { return a.text == b.text }
	if s.asQueried == nil || !plain.scanned && slices.EqualFunc(s.cells, s.asQueried, sameText) {
		return err
	}
	if rule.run(Row{&rowData{columns: table.Columns, cells: s.asQueried, types: b.types}}) == nil {
		return nil
	}
	return err
}

func (r *pendingRule) run(row Row) (err error) {
	defer crash.Catch(&err)
	r.add(row)
	return row.err
}

func (b *batch) addRuleClear(table, rule int, cause string) {
	b.rules[table][rule].clearCause = cause
	b.size++
}

func (b *batch) send(ctx context.Context) error {
	for table, rules := range b.rules {
		for i := range rules {
			if err := b.sendRule(ctx, b.tables[table].Name, &rules[i]); err != nil {
				return fmt.Errorf("cannot invalidate: %w", err)
			}
			rules[i].reset()
			rules[i].clearCause = ""
		}
	}
	b.size = 0
	return nil
}

func (b *batch) sendRule(ctx context.Context, table string, rule *pendingRule) error {
	if rule.clearCause == "" {
		if rule.len() == 0 {
			return nil
		}
		err := untilConfirmed(ctx, rule.send)
		if err == nil || errors.Is(err, tiered.ErrPending) || errors.Is(err, tiered.ErrClosed) {
			return err
		}
		// The cache has turned down a key, and would do so at every try.
		b.status.logUnmapped(table, err)
		rule.clearCause = causeUnmapped
	}
	for _, cache := range rule.caches {
		if err := untilConfirmed(tiered.WithReason(ctx, "the PostgreSQL feed, for "+table+": "+rule.clearCause), cache.Clear); err != nil {
			return err
		}
		b.status.countClear(table, cache.Name(), rule.clearCause)
	}
	return nil
}

// untilConfirmed repeats a write for as long as it returns ErrPending, up to a time limit. A pending write is only in
// this process's outbox, and would be lost in a crash if the slot moved past its change.
func untilConfirmed(ctx context.Context, write func(context.Context) error) error {
	for deadline := time.Now().Add(stallTimeout); ; {
		err := write(ctx)
		if !errors.Is(err, tiered.ErrPending) || time.Now().After(deadline) || !wait.Sleep(ctx, redisRetry) {
			return err
		}
	}
}
