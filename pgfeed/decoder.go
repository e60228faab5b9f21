package pgfeed

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/crash"
)

// bytesPerChange is how many bytes of cells count as one more change in a batch.
const bytesPerChange = 8 << 10

// decoder turns the stream's messages into changes of the followed tables.
type decoder struct {
	tables  []Table
	resolve resolver
	// followers has the indexes in tables of those that a relation is, or is a partition or a child of.
	followers map[uint32][]int
	// descriptions has every relation that the stream has described, and relations those followed ones that have had a change since.
	descriptions map[uint32]*pglogrepl.RelationMessage
	relations    map[uint32][]relation

	inTransaction bool
	xid           uint32
	end           transactionEnd // as far as it is known

	changes      []change
	size         int      // of changes, to compare with batchSize
	transactions []uint32 // those that made the changes
}

// resolver returns a relation's description with its names in UTF-8, and each domain replaced by its base type.
type resolver func(context.Context, *pglogrepl.RelationMessage) (*pglogrepl.RelationMessage, error)

// change is one changed row of one of Config.Tables.
type change struct {
	table int
	// states has the row before the change, after it, or both.
	states []state
	// unreadable is why there are no states. Any row may then have changed.
	unreadable error
}

// transactionEnd is a commit, and what its transaction did to the followed tables.
type transactionEnd struct {
	commit
	followed, truncated bool
}

func newDecoder(tables []Table, resolve resolver) *decoder {
	return &decoder{tables: tables, resolve: resolve, descriptions: map[uint32]*pglogrepl.RelationMessage{}, relations: map[uint32][]relation{}}
}

// redefine says which relations are followed. The caller clears the caches of a table whose relations are not the same as before.
func (d *decoder) redefine(definitions []definition) {
	d.followers = map[uint32][]int{}
	for table, definition := range definitions {
		for _, oid := range definition.oids() {
			d.followers[oid] = append(d.followers[oid], table)
		}
	}
	clear(d.relations)
}

// add takes one message of pgoutput, and returns the end of a transaction if it is one. It fails only if the server does.
// A message is passed over only if it is known to say nothing of a followed table.
func (d *decoder) add(ctx context.Context, data []byte) (end transactionEnd, err error) {
	const typeAndRelation = 5 // bytes
	if len(data) == 0 {       // PostgreSQL 13 sends that in place of an origin that it cannot name
		return end, nil
	} else if len(data) >= typeAndRelation {
		switch oid := binary.BigEndian.Uint32(data[1:]); pglogrepl.MessageType(data[0]) {
		case pglogrepl.MessageTypeInsert, pglogrepl.MessageTypeUpdate, pglogrepl.MessageTypeDelete:
			return end, d.addRow(ctx, oid, data)
		case pglogrepl.MessageTypeRelation:
			d.forget(oid) // if the new description cannot be read, neither can the relation's rows
		case pglogrepl.MessageTypeType, pglogrepl.MessageTypeOrigin, pglogrepl.MessageTypeMessage:
			return end, nil
		}
	}
	switch message, err := parse(data); m := message.(type) {
	case *pglogrepl.RelationMessage:
		d.descriptions[m.RelationID] = m
	case *pglogrepl.BeginMessage:
		d.inTransaction, d.xid, d.end = true, m.Xid, transactionEnd{}
	case *pglogrepl.CommitMessage:
		d.inTransaction, d.end.commit = false, commit{m.TransactionEndLSN, m.CommitTime.UnixMicro()}
		return d.end, nil
	case *pglogrepl.TruncateMessage:
		if slices.ContainsFunc(m.RelationIDs, func(oid uint32) bool { return d.followers[oid] != nil }) {
			d.end.truncated = true
			d.noteTransaction()
		}
	default:
		for table := range d.tables {
			d.addChange(change{table: table, unreadable: fmt.Errorf("a message that begins with %.8q cannot be read: %w", data, err)})
		}
	}
	return end, nil
}

// parse returns no message with an error. pglogrepl trusts the lengths within a message.
func parse(data []byte) (message pglogrepl.Message, err error) {
	defer crash.Catch(&err)
	parsed, err := pglogrepl.Parse(data)
	if err != nil {
		return nil, err
	}
	return parsed, nil
}

func (d *decoder) addRow(ctx context.Context, oid uint32, data []byte) error {
	if d.followers[oid] == nil {
		return nil
	}
	message, unreadable := parse(data)
	relations, err := d.relationsOf(ctx, oid)
	if err != nil {
		return err
	} else if relations == nil {
		unreadable = errUndescribed
	}
	for i, table := range d.followers[oid] {
		c := change{table: table, unreadable: unreadable}
		if unreadable == nil {
			c.states = relations[i].states(message)
		}
		d.addChange(c)
	}
	return nil
}

// relationsOf returns a relation for each of the followers, or none if the stream has not described it.
func (d *decoder) relationsOf(ctx context.Context, oid uint32) ([]relation, error) {
	if d.relations[oid] == nil && d.descriptions[oid] != nil {
		description, err := d.resolve(ctx, d.descriptions[oid])
		if err != nil {
			return nil, err
		}
		for _, table := range d.followers[oid] {
			d.relations[oid] = append(d.relations[oid], newRelation(d.tables[table].Columns, description))
		}
	}
	return d.relations[oid], nil
}

func (d *decoder) addChange(c change) {
	d.noteTransaction()
	bytes := 0
	for _, state := range c.states {
		for _, cell := range state.cells {
			bytes += len(cell.text)
		}
	}
	d.changes, d.size = append(d.changes, c), d.size+1+bytes/bytesPerChange
}

func (d *decoder) noteTransaction() {
	d.end.followed = true
	if n := len(d.transactions); d.inTransaction && (n == 0 || d.transactions[n-1] != d.xid) {
		d.transactions = append(d.transactions, d.xid)
	}
}

// take returns the changes since the last call, and the transactions that made them.
func (d *decoder) take() (changes []change, transactions []uint32) {
	changes, transactions = d.changes, d.transactions
	d.changes, d.transactions, d.size = nil, nil, 0
	return changes, transactions
}

func (d *decoder) forget(oid uint32) {
	delete(d.descriptions, oid)
	delete(d.relations, oid)
}

// forgetDropped makes the decoder forget the unfollowed tables that no longer exist. Otherwise its memory would grow
// without end under a publication FOR ALL TABLES, if jobs keep creating and dropping tables.
func (s *session) forgetDropped(ctx context.Context, d *decoder) error {
	var unfollowed []uint32
	for oid := range d.descriptions {
		if d.followers[oid] == nil {
			unfollowed = append(unfollowed, oid)
		}
	}
	const query = `SELECT id FROM unnest($1::oid[]) id WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = id)`
	dropped, err := collect(ctx, s, pgx.RowTo[uint32], query, unfollowed)
	for _, oid := range dropped {
		d.forget(oid)
	}
	return err
}
