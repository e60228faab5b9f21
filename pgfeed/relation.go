package pgfeed

import (
	"cmp"
	"errors"
	"slices"

	"github.com/jackc/pglogrepl"
)

const identityFlag = 1

var errUndescribed = errors.New("the stream has not said what its columns are")

// relation ties a table or partition, as the stream describes it, to one of Config.Tables.
type relation struct {
	columns []column
}

// column says where to find one of Table.Columns.
type column struct {
	position int // in a tuple; -1 if it is not there
	typeOID  uint32
	identity bool
}

func newRelation(names []string, m *pglogrepl.RelationMessage) relation {
	r := relation{columns: make([]column, len(names))}
	for i, name := range names {
		position := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		r.columns[i].position = position
		if position >= 0 {
			r.columns[i].typeOID, r.columns[i].identity = m.Columns[position].DataType, m.Columns[position].Flags&identityFlag != 0
		}
	}
	return r
}

// state is the listed columns of a row, before or after a change.
type state struct {
	cells []cell
	// asQueried is nil unless a query spells some of them another way: see spelling.go.
	asQueried []cell
}

// states returns the distinct states of the row that a message inserts, updates or deletes.
func (r relation) states(message pglogrepl.Message) []state {
	var before, after []cell
	switch m := message.(type) {
	case *pglogrepl.InsertMessage:
		return []state{{cells: r.cells(m.Tuple)}}
	case *pglogrepl.DeleteMessage:
		return []state{{cells: r.oldCells(m.OldTuple)}}
	case *pglogrepl.UpdateMessage: // it has no old tuple if the replica identity stayed the same
		before, after = r.oldCells(cmp.Or(m.OldTuple, m.NewTuple)), r.cells(m.NewTuple)
	}
	for i := range after {
		if !after[i].sent { // a TOAST value that did not change
			after[i] = before[i]
		}
	}
	if slices.Equal(before, after) {
		return []state{{cells: after}}
	}
	return []state{{cells: before}, {cells: after}}
}

func (r relation) oldCells(tuple *pglogrepl.TupleData) []cell {
	cells := r.cells(tuple)
	for i, column := range r.columns {
		if !column.identity { // sent as NULL or not at all, whatever it was
			cells[i] = cell{}
		}
	}
	return cells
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
