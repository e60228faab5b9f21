package pgfeed

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// The stream has each value as text. A query gives pgx most types in binary, and the rest as the session's settings print
// them, and the two often scan to different keys. So the feed has the server say what a query gives for each value,
// unless its type is one for which that is known.
//
// A program can still have a key in two spellings. The plain one is text in UTF-8, with ISO dates and no padding after a char(n), as
// a driver gets it that does not use the binary forms. The other is exactly what pgx gets through Config.URL. The rules get both.

// valuesPerQuery keeps a query well within the protocol's limit on parameters.
const valuesPerQuery = 1000

// speller gives the cells of changes their spellings.
type speller struct {
	*session
	// clientEncoding is the session's setting, and encoding is what the stream's text is in.
	clientEncoding, encoding string
}

func newSpeller(s *session, replication *pgconn.PgConn) speller {
	p := speller{session: s, clientEncoding: replication.ParameterStatus("client_encoding")}
	if p.encoding = p.clientEncoding; p.encoding == "SQL_ASCII" { // which asks for no conversion
		p.encoding = replication.ParameterStatus("server_encoding")
	}
	return p
}

// streamed is a value as the stream has it.
type streamed struct {
	typeOID uint32
	text    string
}

// needsQuery reports whether only the server can tell what a query gives for a type.
func (p speller) needsQuery(typeOID uint32) bool {
	switch typeOID {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.UUIDOID:
		return false
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID: // pgx scans the same from their text and their binary form
		return !p.printsAsStream
	}
	return !p.printsAsStream || p.sql.TypeMap().FormatCodeForOID(typeOID) == pgtype.BinaryFormatCode
}

func (p speller) needsConversion(text string) bool {
	return p.encoding != "UTF8" && p.encoding != "SQL_ASCII" && strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// spell fills in the changes' cells. If the server turns a value down, the changes that needed the server are unreadable.
func (p speller) spell(ctx context.Context, changes []change) error {
	queried, converted := map[streamed]cell{}, map[string]string{}
	var asking []*change
	for i := range changes {
		asks := false
		for c := range changes[i].values {
			if p.needsQuery(c.typeOID) {
				queried[streamed{c.typeOID, c.text}], asks = cell{}, true
			}
			if p.needsConversion(c.text) {
				converted[c.text], asks = "", true
			}
		}
		if asks {
			asking = append(asking, &changes[i])
		}
	}
	err := p.query(ctx, queried)
	if err == nil {
		err = p.convert(ctx, converted)
	}
	if err != nil {
		if !p.refused(err) {
			return err
		}
		for _, c := range asking {
			c.states, c.unreadable = nil, fmt.Errorf("the server cannot read a key back: %w", err)
		}
	}
	for _, c := range changes {
		for i := range c.states {
			c.states[i].spell(queried, converted)
		}
	}
	return nil
}

// refused reports whether the server has answered a query with an error, and will answer the next.
func (p speller) refused(err error) bool { return codeOf(err) != "" && !p.sql.IsClosed() }

// values yields the cells that have one.
func (c *change) values(yield func(cell) bool) {
	for _, state := range c.states {
		for _, cell := range state.cells {
			if cell.sent && !cell.null && !yield(cell) {
				return
			}
		}
	}
}

// spell turns the cells from the stream into the plain spelling, and adds the query's if that is another.
func (s *state) spell(queried map[streamed]cell, converted map[string]string) {
	for i, raw := range s.cells {
		asQueried, ok := queried[streamed{raw.typeOID, raw.text}]
		if !ok {
			asQueried = raw
		}
		if raw.typeOID == pgtype.UUIDOID {
			data, _ := hex.DecodeString(strings.ReplaceAll(raw.text, "-", "")) // Scan refuses what is cut short
			asQueried.binary, asQueried.data = true, string(data)
		}
		plain := raw
		if text, ok := converted[raw.text]; ok {
			plain.text = text
		}
		if raw.typeOID == pgtype.BPCharOID {
			plain.text = strings.TrimRight(plain.text, " ")
		}
		if plain != asQueried && s.asQueried == nil {
			s.asQueried = slices.Clone(s.cells)
		}
		s.cells[i] = plain
		if s.asQueried != nil {
			s.asQueried[i] = asQueried
		}
	}
}

// query sets each value's cell to what a query gives, in one round trip.
func (p speller) query(ctx context.Context, values map[streamed]cell) error {
	if len(values) == 0 {
		return nil
	}
	byType := map[uint32][]streamed{}
	for value := range values {
		byType[value.typeOID] = append(byType[value.typeOID], value)
	}
	// The batch is one transaction, to which the setting is local.
	var batch pgconn.Batch
	batch.ExecParams(`SELECT set_config('client_encoding', $1, true)`, [][]byte{[]byte(p.clientEncoding)}, nil, nil, nil)
	var asked [][]streamed
	for typeOID, ofType := range byType {
		for chunk := range slices.Chunk(ofType, valuesPerQuery) {
			rows, params := make([]string, len(chunk)), make([][]byte, len(chunk))
			for i, value := range chunk {
				rows[i], params[i] = "($"+strconv.Itoa(i+1)+")", notNil(value.text)
			}
			batch.ExecParams("SELECT v, v FROM (VALUES "+strings.Join(rows, ",")+") t (v)", params,
				slices.Repeat([]uint32{typeOID}, len(chunk)), nil, []int16{pgtype.TextFormatCode, p.sql.TypeMap().FormatCodeForOID(typeOID)})
			asked = append(asked, chunk)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	results, err := p.sql.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return err
	}
	for i, chunk := range asked {
		result := results[1+i]
		for j, value := range chunk {
			c := cell{sent: true, typeOID: value.typeOID, text: string(result.Rows[j][0])}
			if result.FieldDescriptions[1].Format == pgtype.BinaryFormatCode {
				c.binary, c.data = true, string(result.Rows[j][1])
			}
			values[value] = c
		}
	}
	return nil
}

// convert sets each text's entry to its form in UTF-8.
func (p speller) convert(ctx context.Context, texts map[string]string) error {
	if len(texts) == 0 {
		return nil
	}
	var raw [][]byte
	for text := range texts {
		raw = append(raw, []byte(text))
	}
	const query = `SELECT convert(text, $2::name, 'UTF8') FROM unnest($1::bytea[]) WITH ORDINALITY t (text, n) ORDER BY n`
	converted, err := collect(ctx, p.session, pgx.RowTo[[]byte], query, raw, p.encoding)
	for i, text := range converted {
		texts[string(raw[i])] = string(text)
	}
	return err
}

// A query gives a domain's base type. A type that has been dropped since stays as it is, and its values are turned down.
const baseTypesQuery = `
WITH RECURSIVE base (n, depth, oid) AS (
	SELECT n, 0, oid FROM unnest($1::oid[]) WITH ORDINALITY t (oid, n)
	UNION ALL SELECT n, depth + 1, typbasetype FROM base JOIN pg_type USING (oid) WHERE typbasetype <> 0
)
SELECT DISTINCT ON (n) oid FROM base ORDER BY n, depth DESC`

// resolve is a [resolver].
func (p speller) resolve(ctx context.Context, m *pglogrepl.RelationMessage) (*pglogrepl.RelationMessage, error) {
	types, names := make([]uint32, len(m.Columns)), map[string]string{}
	for i, c := range m.Columns {
		if types[i] = c.DataType; p.needsConversion(c.Name) {
			names[c.Name] = c.Name
		}
	}
	types, err := collect(ctx, p.session, pgx.RowTo[uint32], baseTypesQuery, types)
	if err != nil {
		return nil, err
	}
	if err := p.convert(ctx, names); err != nil && !p.refused(err) { // a rule that misses its column clears its caches
		return nil, err
	}
	resolved := &pglogrepl.RelationMessage{}
	for i, c := range m.Columns {
		column := &pglogrepl.RelationMessageColumn{Flags: c.Flags, Name: c.Name, DataType: types[i]}
		if name, ok := names[c.Name]; ok {
			column.Name = name
		}
		resolved.Columns = append(resolved.Columns, column)
	}
	return resolved, nil
}
