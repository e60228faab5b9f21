package pgfeed

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"
)

// Row is the [Table.Columns] of a row, before or after a change. It is valid until the rule's function returns.
//
// Its methods return no errors: one that fails gives the zero value, and the feed
// logs why and clears the rule's caches.
type Row struct{ *rowData }

type rowData struct {
	columns []string
	cells   []cell
	types   *pgtype.Map
	err     error // the first failure to read a column
}

// cell is a value in PostgreSQL's text form.
type cell struct {
	text       string
	typeOID    uint32
	sent, null bool
}

// IsNull reports whether the column is NULL.
func (r Row) IsNull(column string) bool { return r.cell(column).null }

// Text returns the column as PostgreSQL prints it, or "" for NULL.
func (r Row) Text(column string) string { return r.cell(column).text }

// Int64 returns an integer column, or 0 for NULL.
func (r Row) Int64(column string) int64 {
	c := r.cell(column)
	if c.null {
		return 0
	}
	n, err := strconv.ParseInt(c.text, 10, 64)
	if err != nil {
		r.fail(column, errNoInteger)
		return 0
	}
	return n
}

// Scan reads a column of any other type into a pointer, as pgx does. NULL leaves it unchanged.
func (r Row) Scan(column string, into any) {
	if c := r.cell(column); c.sent && !c.null {
		if err := r.types.Scan(c.typeOID, pgtype.TextFormatCode, []byte(c.text), into); err != nil {
			r.fail(column, err)
		}
	}
}

var (
	errNoInteger = errors.New("it is not an integer")
	errNotListed = errors.New("it is not among the table's Columns")
	errNotSent   = errors.New("PostgreSQL did not send it: it is gone, unpublished, or not part of the replica identity")
)

func (r Row) cell(column string) cell {
	i := slices.Index(r.columns, column)
	if i < 0 {
		r.fail(column, errNotListed)
		return cell{}
	}
	if !r.cells[i].sent {
		r.fail(column, errNotSent)
	}
	return r.cells[i]
}

func (r Row) fail(column string, cause error) {
	if r.err == nil {
		r.err = fmt.Errorf("column %q: %w", column, cause)
	}
}
