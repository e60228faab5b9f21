package pgfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// PostgreSQL refuses to update or delete from a published table that has no replica identity, or whose
// identity has a column that some publication leaves out, or lacks one that a row filter reads. The
// statements that cause this succeed all the same. So the advice for all tables is worked out
// together and given as one transaction, or not at all if a part of it would be unsafe.

// diagnose returns the faults of the tables and the publication, followed by how to mend them.
func (s *session) diagnose(ctx context.Context, definitions []definition) error {
	var (
		faults   []error
		followed []uint32
		r        repair
	)
	for i, d := range definitions {
		if faults = append(faults, d.fault); d.misconfigured {
			continue
		}
		for _, m := range d.members {
			followed = append(followed, m.OID)
			r.members = append(r.members, followedMember{m, s.cfg.Tables[i].Columns})
		}
	}
	var err error
	if r.publication, err = s.readPublication(ctx, followed); err != nil {
		return err
	}
	if !r.publication.exists {
		faults = append(faults, setupError("there is no publication %s", r.publication.name))
	}
	fault := errors.Join(faults...)
	if fault == nil || r.members == nil {
		return fault
	}
	if r.others, err = s.readOtherPublications(ctx, followed); err != nil {
		return errors.Join(fault, err)
	}
	return errors.Join(fault, r.advice())
}

// repair holds the catalog's facts from which the mending statements are worked out.
type repair struct {
	members     []followedMember
	publication publication
	others      []otherPublication
}

// followedMember is a member with the columns that the rules read.
type followedMember struct {
	member
	read []string
}

func (m followedMember) needsFullIdentity() bool {
	_, unsent := missing(m.read, m.Identity)
	return m.Kind == "r" && (unsent || len(m.Identity) == 0)
}

// advice returns the statements to run, or what stands in their way.
func (r repair) advice() error {
	var obstacles []error
	for _, m := range r.members {
		obstacles = append(obstacles, r.checkAlterable(m))
	}
	if err := errors.Join(obstacles...); err != nil {
		return err
	}
	const useAnother = "Give the feed a publication of its own: put a new name in field Publication, and Start says how to create it"
	before, after := r.publicationStatements()
	switch p := r.publication; {
	case !p.exists || len(before)+len(after) == 0:
	case p.allTables && slices.ContainsFunc(r.members, func(m followedMember) bool { return !m.Published }):
		return setupError("publication %s is for all tables, with exceptions. %s", p.name, useAnother)
	case p.otherSlot != "":
		return setupError("publication %s would have to change, and slot %s may read it too. %s", p.name, p.otherSlot, useAnother)
	case p.hasOtherTables && r.needsNewOptions():
		return setupError("publication %s has other tables, whose updates could fail if its options changed. %s", p.name, useAnother)
	}
	tables := r.tableStatements()
	statements := strings.Join(slices.Concat(before, tables, after), " ")
	switch {
	case statements == "":
		return nil
	case len(tables) == 0 && len(before)+len(after) == 1:
		return setupError("one statement mends the publication. Run: %s", statements)
	}
	// ALTER TABLE holds up every query on the table while it waits for its lock, and SET LOGGED while it rewrites the table.
	return setupError("one transaction mends the tables and the publication. If it times out, it has changed nothing: try at a quieter time. "+
		"Run: BEGIN; SET LOCAL statement_timeout = '1s'; %s COMMIT;", statements)
}

// checkAlterable says why the statements for a table would harm it or another publication.
func (r repair) checkAlterable(m followedMember) error {
	noFullIdentity := func(reason string) error {
		return setupError("updates of %s fail with a full replica identity, because %s. Otherwise give it a primary key or an identity index, "+
			"and let the rules read only the columns of that. Every publication must send those columns, and its row filter may read no others", m.Text, reason)
	}
	if m.HasVirtual && (m.needsFullIdentity() || m.Kind == "r" && m.FullIdentity) {
		return noFullIdentity("it has a virtual column. Drop that column, or add it again as STORED")
	}
	for _, other := range r.others {
		switch {
		case other.Table != m.OID:
		case m.isUnlogged():
			return setupError("making %s logged would add it to publication %q. Ask that publication's owner first", m.Text, other.Name)
		case m.needsFullIdentity() && other.ListsColumns:
			return noFullIdentity(fmt.Sprintf("publication %q lists its columns. Ask its owner to change that", other.Name))
		case m.needsFullIdentity() && other.OmitsStored && len(m.Generated) > 0:
			return noFullIdentity(fmt.Sprintf("publication %q leaves out its generated columns. Ask its owner to change that", other.Name))
		}
	}
	return nil
}

// tableStatements returns the ALTER TABLE statements. Replica identities come first, because SET LOGGED can add a table
// to a publication, and a published table without an identity cannot be updated.
func (r repair) tableStatements() (statements []string) {
	for _, m := range r.members {
		if m.needsFullIdentity() {
			statements = appendNew(statements, "ALTER TABLE "+m.Qualified+" REPLICA IDENTITY FULL;")
		}
	}
	for _, m := range r.members {
		if m.isUnlogged() {
			statements = appendNew(statements, "ALTER TABLE "+m.Qualified+" SET LOGGED;")
		}
	}
	return statements
}

// publicationStatements returns the statements that create or alter the publication, split into those to run before the
// ALTER TABLE statements and those to run after them.
func (r repair) publicationStatements() (before, after []string) {
	p, drop, add := r.publication, r.tablesToDrop(), r.tablesToAdd()
	if !p.exists {
		create := "CREATE PUBLICATION " + p.name
		if add != nil {
			create += " FOR TABLE " + strings.Join(add, ", ")
		}
		if p.omitsStored {
			create += " WITH (publish_generated_columns = stored)"
		}
		return nil, []string{create + ";"}
	}
	alter := "ALTER PUBLICATION " + p.name
	if p.omitsStored && slices.ContainsFunc(r.members, followedMember.hasGeneratedIdentity) {
		before = append(before, alter+" SET (publish_generated_columns = stored);")
	}
	if drop != nil {
		before = append(before, alter+" DROP TABLE "+strings.Join(drop, ", ")+";")
	}
	if r.needsNewOptions() {
		after = append(after, alter+" SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);")
	}
	if add != nil {
		after = append(after, alter+" ADD TABLE "+strings.Join(add, ", ")+";")
	}
	return before, after
}

// hasGeneratedIdentity reports whether the replica identity has a generated column once it is mended.
func (m followedMember) hasGeneratedIdentity() bool {
	return slices.ContainsFunc(m.Generated, func(column string) bool { return m.needsFullIdentity() || slices.Contains(m.Identity, column) })
}

// needsNewOptions reports whether the publication's options have to change. That can bring
// a column list or a row filter into force, so all tables are then dropped and added again.
func (r repair) needsNewOptions() bool {
	return slices.ContainsFunc(r.members, func(m followedMember) bool { return m.HasPublication && (!m.AllKinds || m.ViaRoot) })
}

// hasHarmfulEntry reports whether the publication names the table with a row filter or a column list that has to go.
func (m followedMember) hasHarmfulEntry() bool {
	_, unsent := missing(m.read, m.Sent)
	return m.Filtered || m.HasColumnList && (unsent || m.needsFullIdentity())
}

func (r repair) tablesToDrop() (tables []string) {
	all := r.needsNewOptions()
	for _, m := range r.members {
		if all && m.Listed || m.hasHarmfulEntry() {
			tables = appendNew(tables, "ONLY "+m.Qualified)
		}
	}
	return tables
}

// tablesToAdd prefers a partitioned table to its partitions, since that covers later ones too. It
// does so only if the table has a primary key: a new partition inherits no other replica identity.
func (r repair) tablesToAdd() (tables []string) {
	all, keyed := r.needsNewOptions(), map[uint32]member{}
	for _, m := range r.members {
		if m.Kind == "p" && m.HasKey {
			keyed[m.OID] = m.member
		}
	}
	for _, m := range r.members {
		needed := all || !m.Published || m.hasHarmfulEntry()
		if m.Kind == "p" { // the loop below may also add it, in place of one of its partitions
			needed = m.HasKey && (all || !m.HasPublication)
		}
		if !needed {
			continue
		}
		top := m.member
		for _, oid := range m.Ancestors {
			if ancestor, ok := keyed[oid]; ok && (all || !ancestor.Published) {
				top = ancestor
			}
		}
		tables = appendNew(tables, "ONLY "+top.Qualified)
	}
	return tables
}

// appendNew appends item unless the list has it. Config.Tables can cover a table twice, as a parent and by itself.
func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
