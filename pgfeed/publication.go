package pgfeed

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// publication is what the catalog says of Config.Publication as a whole. How it treats one table is in [member].
type publication struct {
	name              string // as SQL writes it
	exists, allTables bool
	// omitsStored is set from PostgreSQL 18 on, unless the publication sends stored generated columns.
	omitsStored bool
	// hasOtherTables is set if it has, or can come to have, tables that the feed does not follow.
	hasOtherTables bool
	// otherSlot names another replication slot whose client may use this publication too, or is "".
	otherSlot string
}

// A slot does not record which publications it is read with, so any other of the same plugin may read this one.
const publicationQuery = `
SELECT p.oid IS NOT NULL, coalesce(p.puballtables, false),
	current_setting('server_version_num')::int >= 180000 AND coalesce(to_jsonb(p)->>'pubgencols', 'n') = 'n',
	coalesce(p.puballtables, false) OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid <> ALL ($2::oid[]))
		OR EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid AND classid <> 'pg_publication_rel'::regclass),
	(SELECT coalesce(min(slot_name::text), '') FROM pg_replication_slots WHERE database = current_database() AND plugin = $4::name
		AND slot_name <> $3::name AND NOT (temporary AND starts_with(slot_name, $3::name || '_'))),
	EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $3::name)
FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = $1::name`

func (s *session) readPublication(ctx context.Context, followed []uint32) (p publication, err error) {
	p.name = quote(s.cfg.Publication)
	var hasSlot bool
	err = s.scan(ctx, publicationQuery, []any{s.cfg.Publication, followed, s.cfg.Slot, plugin},
		&p.exists, &p.allTables, &p.omitsStored, &p.hasOtherTables, &p.otherSlot, &hasSlot)
	// A publication that is named after the feed's slot is taken to be the feed's own, but only once that slot exists.
	// Before that, the names may match by chance.
	if s.cfg.Publication == s.cfg.Slot && hasSlot {
		p.otherSlot = ""
	}
	return p, err
}

// otherPublication is a publication, other than the feed's, that includes a followed table or would include it if the
// table were not UNLOGGED.
type otherPublication struct {
	Table                     uint32
	Name                      string
	ListsColumns, OmitsStored bool
}

// Like membersQuery, this reaches schemas and column lists in ways that PostgreSQL 13 accepts too.
const otherPublicationsQuery = `
SELECT member, pubname::text, bool_or(to_jsonb(r)->>'prattrs' IS NOT NULL), bool_or(coalesce(to_jsonb(p)->>'pubgencols' = 'n', false))
FROM unnest($2::oid[]) member
CROSS JOIN LATERAL (SELECT member UNION SELECT pg_partition_ancestors(member)::oid) up (oid) JOIN pg_class c ON c.oid = up.oid
JOIN pg_publication p ON pubname <> $1::name
LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
WHERE p.puballtables OR r.oid IS NOT NULL OR EXISTS (
	SELECT FROM pg_depend entry JOIN pg_depend what USING (classid, objid)
	WHERE entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = p.oid
		AND what.refclassid = 'pg_namespace'::regclass AND what.refobjid = c.relnamespace)
GROUP BY 1, 2 ORDER BY 1, 2`

func (s *session) readOtherPublications(ctx context.Context, tables []uint32) ([]otherPublication, error) {
	return collect(ctx, s, pgx.RowToStructByPos[otherPublication], otherPublicationsQuery, s.cfg.Publication, tables)
}
