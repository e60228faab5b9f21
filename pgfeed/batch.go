package pgfeed

import (
	"context"
	"errors"
	"fmt"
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

// addRow runs a table's rules on the states of one changed row.
func (b *batch) addRow(table int, states [][]cell) {
	var failure error
	for i := range b.rules[table] {
		rule := &b.rules[table][i]
		before := rule.len()
		for _, cells := range states {
			if err := rule.run(Row{&rowData{columns: b.tables[table].Columns, cells: cells, types: b.types}}); err != nil {
				failure, rule.clearCause = err, causeUnmapped
				b.size++
			}
		}
		b.size += rule.len() - before
	}
	b.status.countRow(b.tables[table].Name, failure)
}

func (r *pendingRule) run(row Row) (err error) {
	defer crash.Catch(&err)
	r.add(row)
	return row.err
}

func (b *batch) addClear(table int, cause string) {
	for rule := range b.rules[table] {
		b.addRuleClear(table, rule, cause)
	}
}

func (b *batch) addRuleClear(table, rule int, cause string) {
	b.rules[table][rule].clearCause = cause
	b.size++
}

// send returns nil once Redis has confirmed all of the batch, which is then empty.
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
		return untilConfirmed(ctx, rule.send)
	}
	for _, cache := range rule.caches {
		if err := untilConfirmed(ctx, cache.Clear); err != nil {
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
