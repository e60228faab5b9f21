package pgfeed

import (
	"cmp"
	"slices"

	"github.com/jackc/pglogrepl"
)

const identityFlag = 1

// relation ties a table or partition, as the stream describes it, to one of Config.Tables.
type relation struct {
	table   int // its index there
	columns []column
}

// column says where to find one of Table.Columns.
type column struct {
	position int // in a tuple; -1 if it is not there
	typeOID  uint32
	identity bool
}

func newRelation(table int, names []string, m *pglogrepl.RelationMessage) relation {
	r := relation{table: table, columns: make([]column, len(names))}
	for i, name := range names {
		position := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		r.columns[i].position = position
		if position >= 0 {
			r.columns[i].typeOID, r.columns[i].identity = m.Columns[position].DataType, m.Columns[position].Flags&identityFlag != 0
		}
	}
	return r
}

// change is a row's tuples as they were sent. An update has no old one if its replica identity stayed the same.
type change struct {
	old, new *pglogrepl.TupleData
	inserted bool
}

// rows returns the distinct states of a changed row: before, after, or both.
func (r relation) rows(c change) [][]cell {
	if c.inserted {
		return [][]cell{r.cells(c.new)}
	}
	before := r.cells(cmp.Or(c.old, c.new))
	for i, column := range r.columns {
		if !column.identity { // sent as NULL or not at all, whatever it was
			before[i] = cell{}
		}
	}
	if c.new == nil {
		return [][]cell{before}
	}
	after := r.cells(c.new)
	for i := range after {
		if !after[i].sent { // a TOAST value that did not change
			after[i] = before[i]
		}
	}
	if slices.Equal(before, after) {
		return [][]cell{after}
	}
	return [][]cell{before, after}
}

func (r relation) cells(tuple *pglogrepl.TupleData) []cell {
	cells := make([]cell, len(r.columns))
	for i, column := range r.columns {
		if column.position < 0 || column.position >= len(tuple.Columns) {
			continue
		}
		switch value := tuple.Columns[column.position]; value.DataType {
		case pglogrepl.TupleDataTypeNull:
			cells[i] = cell{sent: true, null: true}
		case pglogrepl.TupleDataTypeText:
			cells[i] = cell{sent: true, text: string(value.Data), typeOID: column.typeOID}
		}
	}
	return cells
}
