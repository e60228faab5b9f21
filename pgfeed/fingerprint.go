package pgfeed

import (
	"context"
	"strings"
)

// The stream says nothing of a migration, and nothing of what it leaves out. So the feed sums up all that the
// catalog has on a table, except for what is known to be harmless, and takes any other difference for a change of every row.
//
// Most catalog rows count by their xmin, the transaction that last wrote them. That covers fields which later versions
// of PostgreSQL add, and a change that is undone again between two checks.

// fingerprint is four sums of hashes.
type fingerprint struct {
	// Sent covers which relations make up the table, and how they are published. Rows covers what their rows look like.
	Sent int64 `json:"sent"`
	Rows int64 `json:"rows"`
	// Harmless work rewrites the rows of pg_class and pg_namespace too, so their xmins are apart, in Rewritten.
	// Harmless covers the fields that such work changes.
	Rewritten int64 `json:"rewritten"`
	Harmless  int64 `json:"harmless"`
}

// sameRows reports whether all that has happened since the earlier fingerprint is known to be harmless. A catalog row
// that was rewritten is so only if it shows a harmless difference, and the earlier fingerprint is from the last check.
// Otherwise row security, say, may have been switched off and on again.
func (f fingerprint) sameRows(earlier fingerprint, fromLastCheck bool) bool {
	return f.Sent == earlier.Sent && f.Rows == earlier.Rows && (f.Rewritten == earlier.Rewritten || fromLastCheck && f.Harmless != earlier.Harmless)
}

// settingsQuery gives the settings that a new connection gets from the database and the role. They
// can change how values are printed, or which table a name means. Those on time, memory, plans and logging cannot.
const settingsQuery = `ARRAY(
	SELECT setting FROM pg_db_role_setting, unnest(setconfig) setting
	WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
		AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) AND setting !~ '^(\w*_(timeout|mem|buffers|cost)|(log|enable)_\w*)='
	ORDER BY setdatabase, setrole, setting
)::text`

// treeQuery lists a table, its partitions and its children. A temporary child has no rows that another session can see.
const treeQuery = `tree (oid) AS (
	SELECT to_regclass($1)::oid
	UNION SELECT unnest(ARRAY(
		SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid AND (SELECT relpersistence <> 't' FROM pg_class WHERE oid = inhrelid)
	)) FROM tree
)`

// The query takes no lock on the tables, and reaches each catalog through an index. The family also has the tables that
// this one is a partition of, since a publication can name those. A table's columns are reached through its row type.
//
// relfilenode is not harmless, though VACUUM FULL changes it: so do TRUNCATE, and a load while the table was unlogged.
const fingerprintQuery = `
WITH RECURSIVE ` + treeQuery + `, family AS MATERIALIZED (
	SELECT oid, xmin, reltype, relnamespace, to_jsonb(c) AS fields,
		concat_ws(' ', relacl, reloptions, relchecks, relhastriggers, relhassubclass) AS harmless
	FROM pg_class c WHERE oid = ANY (ARRAY(SELECT oid FROM tree UNION SELECT pg_partition_ancestors(to_regclass($1))::oid))
), types (oid) AS (
	SELECT reltype FROM family
	UNION SELECT unnest(
		ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = types.oid) AND attnum > 0 AND atttypid >= 16384) ||
		ARRAY(SELECT refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = types.oid AND refclassid = 'pg_type'::regclass)
	) FROM types
), publication AS MATERIALIZED (
	SELECT oid, xmin FROM pg_publication WHERE pubname = $2::name
), facts (part, fact) AS (
	SELECT 's', concat_ws(' ', 'publication', oid, xmin, ARRAY(
		SELECT objid FROM pg_depend entry
		WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid AND classid <> 'pg_publication_rel'::regclass AND (
			SELECT bool_or(refobjid IN (SELECT relnamespace FROM family)) FROM pg_depend WHERE classid = entry.classid AND objid = entry.objid
		) ORDER BY 1)) FROM publication p
	UNION ALL SELECT 's', concat_ws(' ', 'member', oid,
		ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno),
		(SELECT oid || ' ' || xmin FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid = (SELECT oid FROM publication))) FROM family c
	UNION ALL SELECT 'r', concat_ws(' ', 'table',
		fields - '{relpages, reltuples, relallvisible, relallfrozen, relfrozenxid, relminmxid, relhasindex,
			relacl, reloptions, relchecks, relhastriggers, relhassubclass}'::text[],
		ARRAY(SELECT concat_ws(' ', indisprimary, indisreplident, indimmediate, indkey[0:indnkeyatts - 1]) FROM pg_index
			WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident) ORDER BY 1),
		-- Whatever belongs to the table, such as a policy, but for indexes, sequences and the kinds listed.
		ARRAY(SELECT concat_ws(' ', classid, objid, xmin) FROM pg_depend
			WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND deptype <> 'n' AND classid <> ALL (
				'{pg_class, pg_type, pg_constraint, pg_trigger, pg_statistic_ext, pg_publication_rel}'::regclass[]::oid[]) ORDER BY 1)) FROM family c
	UNION ALL SELECT 'r', concat_ws(' ', 'type', oid,
		(SELECT concat_ws(' ', xmin, ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 ORDER BY attnum)) FROM pg_type WHERE oid = types.oid),
		ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = types.oid ORDER BY enumsortorder)) FROM types
	UNION ALL SELECT 'r', concat_ws(' ', 'schema', oid, nspname) FROM pg_namespace WHERE oid IN (SELECT relnamespace FROM family)
	UNION ALL SELECT 'r', ` + settingsQuery + `
	UNION ALL SELECT 'w', concat_ws(' ', oid, xmin, (SELECT xmin FROM pg_namespace WHERE oid = relnamespace)) FROM family
	UNION ALL SELECT 'h', concat_ws(' ', oid, harmless, (SELECT nspacl FROM pg_namespace WHERE oid = relnamespace)) FROM family
), sums AS (
	SELECT part, (sum(hashtextextended(fact COLLATE "C", 0)) % 9223372036854775807)::bigint AS sum FROM facts GROUP BY part
)
SELECT coalesce(max(sum) FILTER (WHERE part = 's'), 0), coalesce(max(sum) FILTER (WHERE part = 'r'), 0),
	coalesce(max(sum) FILTER (WHERE part = 'w'), 0), coalesce(max(sum) FILTER (WHERE part = 'h'), 0) FROM sums`

func (s *session) readFingerprint(ctx context.Context, table Table) (f fingerprint, err error) {
	err = s.scan(ctx, fingerprintQuery, []any{table.Name, s.cfg.Publication}, &f.Sent, &f.Rows, &f.Rewritten, &f.Harmless)
	return f, err
}

// isRefusal reports whether the server has turned down a query for a name in it, or for lack of a privilege.
func isRefusal(err error) bool {
	return strings.HasPrefix(codeOf(err), "42") || codeOf(err) == codeUnsupported
}
