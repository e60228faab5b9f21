package pgfeed

import (
	"slices"

	"github.com/jackc/pglogrepl"
)

// decoder turns the stream's messages into a batch.
type decoder struct {
	batch *batch
	// descriptions has every relation that the stream has described, by OID, and relations those that are followed.
	descriptions map[uint32]*pglogrepl.RelationMessage
	relations    map[uint32][]relation

	inTransaction bool
	xid           uint32
	transactions  []uint32 // those that have added to the batch
}

func newDecoder(b *batch) *decoder {
	return &decoder{batch: b, descriptions: map[uint32]*pglogrepl.RelationMessage{}, relations: map[uint32][]relation{}}
}

// describe records a relation's columns, and reports whether the relation is followed. It matches by name as well as by
// OID, because the table may have been dropped and created again since the change was made.
func (d *decoder) describe(m *pglogrepl.RelationMessage, definitions []definition) bool {
	var relations []relation
	for table, definition := range definitions {
		if slices.ContainsFunc(definition.members, func(c member) bool {
			return c.OID == m.RelationID || c.Schema == m.Namespace && c.Name == m.RelationName
		}) {
			relations = append(relations, newRelation(table, d.batch.tables[table].Columns, m))
		}
	}
	d.descriptions[m.RelationID], d.relations[m.RelationID] = m, relations
	return relations != nil
}

func (d *decoder) redefine(definitions []definition) {
	for _, m := range d.descriptions {
		d.describe(m, definitions)
	}
}

// ignored returns the relations that have been described and are not followed.
func (d *decoder) ignored() (oids []uint32) {
	for oid, relations := range d.relations {
		if relations == nil {
			oids = append(oids, oid)
		}
	}
	return oids
}

func (d *decoder) forget(oids []uint32) {
	for _, oid := range oids {
		delete(d.descriptions, oid)
		delete(d.relations, oid)
	}
}

func (d *decoder) add(message pglogrepl.Message) {
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		d.inTransaction, d.xid = true, m.Xid
	case *pglogrepl.CommitMessage:
		d.inTransaction = false
	case *pglogrepl.InsertMessage:
		d.addChange(m.RelationID, change{new: m.Tuple, inserted: true})
	case *pglogrepl.UpdateMessage:
		d.addChange(m.RelationID, change{old: m.OldTuple, new: m.NewTuple})
	case *pglogrepl.DeleteMessage:
		d.addChange(m.RelationID, change{old: m.OldTuple})
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			for _, r := range d.relations[oid] {
				d.noteTransaction()
				d.batch.addClear(r.table, causeTruncate)
			}
		}
	}
}

func (d *decoder) addChange(oid uint32, c change) {
	for _, r := range d.relations[oid] {
		d.noteTransaction()
		d.batch.addRow(r.table, r.rows(c))
	}
}

func (d *decoder) noteTransaction() {
	if n := len(d.transactions); n == 0 || d.transactions[n-1] != d.xid {
		d.transactions = append(d.transactions, d.xid)
	}
}

func (d *decoder) takeTransactions() []uint32 {
	taken := d.transactions
	d.transactions = nil
	return taken
}
