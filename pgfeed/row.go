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
//
// A rule first gets a row as text in UTF-8, with ISO dates and without the padding of a char(n). If what it has
// read could come out differently from a query with pgx through [Config.URL], it then gets the row as that gives it.
type Row struct{ *rowData }

type rowData struct {
	columns []string
	cells   []cell
	types   *pgtype.Map
	scanned bool  // Scan has been called
	err     error // the first failure to read a column
}

// cell is a value in PostgreSQL's text form. If a query gives it to pgx in binary, data has that form.
type cell struct {
	text, data         string
	typeOID            uint32
	sent, null, binary bool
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

// Scan reads a column of any type into a pointer, as pgx does. NULL leaves it unchanged.
func (r Row) Scan(column string, into any) {
	c := r.cell(column)
	if !c.sent || c.null {
		return
	}
	r.scanned = true
	// Where pgx cannot scan a query's value, as a date into a string, the program has the server print it.
	if c.binary && r.types.Scan(c.typeOID, pgtype.BinaryFormatCode, notNil(c.data), into) == nil {
		return
	}
	if err := r.types.Scan(c.typeOID, pgtype.TextFormatCode, notNil(c.text), into); err != nil {
		r.fail(column, err)
	}
}

// notNil returns the bytes of a value. pgx takes nil for NULL.
func notNil(value string) []byte { return append([]byte{}, value...) }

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
