package pgfeed

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// definition is what the catalog says of one of Config.Tables.
type definition struct {
	members []member
	// fault says why the feed can miss the table's changes.
	fault error
	// misconfigured is set if the fault is one that altering the table's options or the publication cannot mend, such
	// as a table or a column that does not exist.
	misconfigured bool
}

// member is a followed table, one of its partitions or one of its children. Its fields are the columns of membersQuery,
// in order.
type member struct {
	OID    uint32
	Text   string // its name, as SQL writes it
	Kind   string
	Logged bool

	HasPublication, AllKinds bool
	ViaRoot                  bool // its changes are sent as those of an ancestor, or its partitions' as its own
	Published, Filtered      bool
	Columns                  []string
	Sent, Identity           []string // the columns that the publication sends, and those of the replica identity
	FullIdentity             bool
	// HasVirtual and HasUnsentStored are set for a virtual generated column, and for a stored one that is not
	// published. From version 18 on, PostgreSQL refuses to update such a table if it is published with REPLICA IDENTITY
	// FULL.
	HasVirtual, HasUnsentStored bool
	Generated                   []string // the generated columns

	// Qualified is the name for statements, which may be run with another search_path.
	Qualified             string
	Listed, HasColumnList bool     // the publication names this very table
	HasKey                bool     // a primary key that can be a replica identity
	Ancestors             []uint32 // of a partition, from itself up to the root
}

func (m member) isUnlogged() bool { return m.Kind == "r" && !m.Logged }

// The query does without pg_publication_tables, which from PostgreSQL 16 on waits for a lock on
// any published table. What came with 15 is reached in ways that 13 accepts too: published schemas
// through pg_depend, and row filters and column lists through to_jsonb. An entry in a publication
// FOR ALL TABLES can only be an exception from it.
const membersQuery = `
WITH RECURSIVE ` + treeQuery + `, listed AS MATERIALIZED (
	SELECT objid, what.refclassid, what.refobjid
	FROM pg_publication p JOIN pg_depend entry ON entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = p.oid
	JOIN pg_depend what USING (classid, objid) WHERE pubname = $2::name
)
SELECT c.oid, c.oid::regclass::text, c.relkind::text, c.relpersistence = 'p',
	p.oid IS NOT NULL, coalesce(p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate, false),
	coalesce(p.pubviaroot, false) AND (c.relkind = 'p' OR c.relispartition),
	coalesce(p.puballtables, false) <> (entries IS NOT NULL), to_jsonb(r)->>'prqual' IS NOT NULL,
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = ''
		AND coalesce(nullif(to_jsonb(r)->'prattrs', 'null') @> to_jsonb(attnum), true)),
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND (c.relreplident = 'f' OR EXISTS (
		SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND attnum = ANY (indkey[0:indnkeyatts - 1])
			AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))),
	c.relreplident = 'f', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v'),
	EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND to_jsonb(p)->>'pubgencols' = 'n'
		AND to_jsonb(r)->>'prattrs' IS NULL),
	ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
	format('%I.%I', n.nspname, c.relname), r.oid IS NOT NULL, to_jsonb(r)->>'prattrs' IS NOT NULL,
	EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indisvalid AND indimmediate),
	ARRAY(SELECT pg_partition_ancestors(c.oid)::oid)
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_publication p ON p.pubname = $2::name
LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
CROSS JOIN LATERAL (
	SELECT array_agg(DISTINCT objid) AS entries
	FROM pg_class up JOIN listed ON (refclassid, refobjid) IN (('pg_class'::regclass, up.oid), ('pg_namespace'::regclass, up.relnamespace))
	WHERE up.oid = ANY (c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid))
) publishing
ORDER BY c.oid`

func (d definition) oids() []uint32 {
	oids := make([]uint32, len(d.members))
	for i, m := range d.members {
		oids[i] = m.OID
	}
	return oids
}

func (s *session) readDefinition(ctx context.Context, table Table) (definition, error) {
	members, err := collect(ctx, s, pgx.RowToStructByPos[member], membersQuery, table.Name, s.cfg.Publication)
	if err == nil {
		_, err = s.readFingerprint(ctx, table) // without one, the feed is blind to migrations
	}
	switch {
	case codeOf(err) == codeNoPrivilege && members == nil && strings.Contains(table.Name, "."):
		schema, _, _ := strings.Cut(table.Name, ".")
		return misconfigured(nil, setupError("table %s: %v. Run: GRANT USAGE ON SCHEMA %s TO %s;", table.Name, err, schema, quote(s.conn.User))), nil
	case isRefusal(err):
		return misconfigured(members, setupError("table %s: %v", table.Name, err)), nil
	case err != nil:
		return definition{}, err
	}
	return newDefinition(table, members), nil
}

func misconfigured(members []member, fault error) definition {
	return definition{members: members, fault: fault, misconfigured: true}
}

func newDefinition(table Table, members []member) definition {
	if len(members) == 0 {
		return misconfigured(nil, setupError("there is no table %s in this database; give its schema too if that is not on the role's search_path", table.Name))
	}
	var faults []error
	for _, m := range members {
		if err := m.checkShape(table.Columns); err != nil {
			return misconfigured(members, err)
		}
		faults = append(faults, m.checkIdentity(table.Columns))
	}
	for _, m := range members {
		if err := m.checkPublication(table.Columns); err != nil {
			faults = append(faults, err)
			break
		}
	}
	return definition{members: members, fault: errors.Join(faults...)}
}

func (m member) checkShape(columns []string) error {
	if m.Kind != "r" && m.Kind != "p" {
		return setupError("%s is not a table, so its changes cannot be followed. Name the tables behind it", m.Text)
	}
	if column, ok := missing(columns, m.Columns); ok {
		return setupError("table %s has no column %q", m.Text, column)
	}
	for _, column := range columns {
		if m.Kind == "r" && slices.Contains(m.Generated, column) {
			return setupError("column %q of %s is generated, so it is not sent. Read the columns that it is made from", column, m.Text)
		}
	}
	return nil
}

func (m member) checkIdentity(columns []string) error {
	switch column, unsent := missing(columns, m.Identity); {
	case m.Kind == "p": // its partitions have the rows
	case unsent:
		return setupError("the old value of column %q is not sent when a row of %s changes", column, m.Text)
	case len(m.Identity) == 0:
		return setupError("table %s has no replica identity", m.Text)
	case m.FullIdentity && (m.HasVirtual || m.HasUnsentStored):
		return setupError("the replica identity of %s has a generated column that is not published", m.Text)
	}
	return nil
}

func (m member) checkPublication(columns []string) error {
	switch column, unsent := missing(columns, m.Sent); {
	case m.isUnlogged():
		return setupError("table %s is unlogged, so its changes cannot be followed", m.Text)
	case !m.HasPublication: // diagnose reports that once for all tables
	case !m.AllKinds:
		return setupError("the publication leaves out some kinds of change")
	case m.ViaRoot:
		return setupError("the publication hides a TRUNCATE of a partition")
	case m.Kind == "p":
	case !m.Published:
		return setupError("table %s is not published", m.Text)
	case m.Filtered:
		return setupError("only some rows of %s are published", m.Text)
	case unsent:
		return setupError("column %q of %s is not sent", column, m.Text)
	}
	return nil
}

// missing returns the first of the columns that is not among the others.
func missing(columns, others []string) (column string, ok bool) {
	for _, column := range columns {
		if !slices.Contains(others, column) {
			return column, true
		}
	}
	return "", false
}
