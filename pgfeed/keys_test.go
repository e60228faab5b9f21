package pgfeed_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed"
)

// scanned scans a value into a Go type, and describes the result.
type scanned func(scan func(into any)) string

func as[T any](scan func(into any)) string {
	var value T
	scan(&value)
	if numeric, ok := any(value).(pgtype.Numeric); ok { // its pointer would be printed
		return fmt.Sprint(numeric.Int, numeric.Exp, numeric.NaN)
	}
	return fmt.Sprintf("%T %+v", value, value)
}

const keyTypesSchema = `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE stay AS (day date, nights int);
	CREATE DOMAIN digest AS bytea; CREATE DOMAIN day AS date; CREATE DOMAIN workday AS day; CREATE DOMAIN code AS char(6); CREATE DOMAIN serial_no AS bigint;`

var keyTypes = []struct {
	column, value string
	into          []scanned
	// plain is a text that Row.Text must give under any settings.
	plain string
}{
	{"smallint", `-7`, []scanned{as[int16], as[int], as[string], as[any]}, "-7"},
	{"bigint", `9223372036854775807`, []scanned{as[int64], as[uint64], as[string], as[decimal.Decimal]}, "9223372036854775807"},
	{"serial_no", `12`, []scanned{as[int64], as[any]}, "12"},
	{"oid", `4000000000`, []scanned{as[uint32]}, "4000000000"},
	{"boolean", `true`, []scanned{as[bool], as[any]}, "t"},
	{"text", `U&' caf\00e9 '`, []scanned{as[string], as[[]byte]}, " café "},
	{"text", `''`, []scanned{as[string], as[pgtype.Text]}, ""},
	{"varchar(8)", `'de  '`, []scanned{as[string]}, "de  "},
	{"char(8)", `U&'d\00e9'`, []scanned{as[string]}, "dé"},
	{"code", `'de'`, []scanned{as[string]}, "de"},
	{"citext", `U&'Zo\00eb'`, []scanned{as[string], as[any]}, "Zoë"},
	{"name", `'users'`, []scanned{as[string]}, "users"},
	{"mood", `'glad'`, []scanned{as[string]}, "glad"},
	{"numeric(10, 3)", `1.5`, []scanned{as[decimal.Decimal], as[pgtype.Numeric], as[float64], as[string]}, "1.500"},
	{"numeric", `120000`, []scanned{as[int64], as[pgtype.Numeric], as[string]}, "120000"},
	{"numeric", `'NaN'`, []scanned{as[pgtype.Numeric]}, "NaN"},
	{"real", `0.1`, []scanned{as[float32], as[float64], as[string]}, "0.1"},
	{"double precision", `1e20::float8 / 3`, []scanned{as[float64], as[string]}, "3.333333333333333e+19"},
	{"money", `12.5`, []scanned{as[string]}, "$12.50"},
	{"uuid", `'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'`, []scanned{as[uuid.UUID], as[[16]byte], as[[]byte], as[string], as[any]}, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
	{"bytea", `'\x00ff5c'`, []scanned{as[[]byte], as[any]}, ""},
	{"bytea", `''`, []scanned{as[[]byte]}, ""},
	{"digest", `'\x0102'`, []scanned{as[[]byte]}, ""},
	{"date", `'2026-01-02'`, []scanned{as[time.Time], as[string]}, "2026-01-02"},
	{"date", `'0044-03-15 BC'`, []scanned{as[time.Time]}, "0044-03-15 BC"},
	{"workday", `'2026-01-02'`, []scanned{as[time.Time]}, "2026-01-02"},
	{"timestamp", `'2026-01-02 03:04:05.678'`, []scanned{as[time.Time], as[any], as[sql.NullTime]}, "2026-01-02 03:04:05.678"},
	{"timestamptz", `'2026-01-02 03:04:05.678Z'`, []scanned{as[time.Time], as[any]}, ""},
	{"timestamptz", `'1890-01-02 03:04:05Z'`, []scanned{as[time.Time]}, ""},
	{"timestamptz", `'0044-03-15 12:00Z BC'`, []scanned{as[time.Time]}, ""},
	{"timestamptz", `'12026-01-02 03:04Z'`, []scanned{as[time.Time], as[sql.NullTime]}, ""},
	{"date", `'-infinity'`, []scanned{as[pgtype.Date], as[any]}, "-infinity"},
	{"timestamptz", `'infinity'`, []scanned{as[pgtype.Timestamptz]}, "infinity"},
	{"time", `'03:04:05'`, []scanned{as[pgtype.Time], as[string]}, "03:04:05"},
	{"timetz", `'03:04:05+02'`, []scanned{as[string]}, "03:04:05+02"},
	{"interval", `'P-1Y2M-3DT4H'`, []scanned{as[pgtype.Interval], as[time.Duration], as[string]}, ""},
	{"inet", `'192.0.2.1'`, []scanned{as[netip.Addr], as[netip.Prefix]}, "192.0.2.1"},
	{"macaddr", `'08002B010203'`, []scanned{as[any], as[string]}, "08:00:2b:01:02:03"},
	{"bit(4)", `B'1010'`, []scanned{as[pgtype.Bits]}, "1010"},
	{"jsonb", `'{"b": 1, "a": [1.50]}'`, []scanned{as[string], as[map[string]any]}, `{"a": [1.50], "b": 1}`},
	{"int[]", `'{{1,2},{3,4}}'`, []scanned{as[[][]int], as[[]int]}, "{{1,2},{3,4}}"},
	{"text[]", `ARRAY[U&'a,"\00e9"', NULL, 'NULL']`, []scanned{as[[]pgtype.Text]}, `{"a,\"é\"",NULL,"NULL"}`},
	{"char(3)[]", `'{a}'`, []scanned{as[[]string]}, ""},
	{"real[]", `'{0.1}'`, []scanned{as[[]float64]}, "{0.1}"},
	{"numeric[]", `'{1.50,2}'`, []scanned{as[[]decimal.Decimal]}, "{1.50,2}"},
	{"timestamptz[]", `'{2026-01-02 03:04Z}'`, []scanned{as[[]time.Time]}, ""},
	{"citext[]", `'{Ann,Bo}'`, []scanned{as[string]}, "{Ann,Bo}"},
	{"day[]", `'{2026-01-02}'`, []scanned{as[string]}, "{2026-01-02}"},
	{"daterange", `'[2026-01-02,2026-03-04]'`, []scanned{as[pgtype.Range[time.Time]]}, "[2026-01-02,2026-03-05)"},
	{"stay", `'(2026-01-02,3)'`, []scanned{as[string]}, "(2026-01-02,3)"},
}

func TestARuleGetsTheKeyThatAQueryGives(t *testing.T) {
	t.Parallel()
	postgres, redis := pgtest.Start(t), redistest.Start(t)
	for name, c := range map[string]struct{ encoding, settings string }{
		"by default":      {encoding: "UTF8"},
		"in another zone": {"UTF8", `TimeZone = 'Europe/Amsterdam'; IntervalStyle = sql_standard; bytea_output = escape`},
		"with other formats": {"UTF8", `TimeZone = 'Asia/Kathmandu'; DateStyle = 'SQL, DMY'; IntervalStyle = sql_standard;
			bytea_output = escape; extra_float_digits = -3; array_nulls = off`},
		"in another encoding":      {"WIN1252", `IntervalStyle = iso_8601; DateStyle = German; TimeZone = 'Europe/Amsterdam'`},
		"for clients of another":   {"UTF8", `client_encoding = LATIN1`},
		"converted for the client": {"LATIN1", `client_encoding = UTF8`},
	} {
		t.Run(name, func(t *testing.T) {
			db := postgres.NewDatabase(t, "TEMPLATE template0 ENCODING", c.encoding)
			var columns, values []string
			table := pgfeed.Table{Name: "keys"}
			for i, k := range keyTypes {
				table.Columns = append(table.Columns, fmt.Sprint("c", i))
				columns, values = append(columns, table.Columns[i]+" "+k.column), append(values, k.value)
			}
			f := newFleetOn(t, postgres, db, redis, keyTypesSchema+`CREATE TABLE keys (`+strings.Join(columns, ", ")+`);
				ALTER TABLE keys REPLICA IDENTITY FULL; CREATE PUBLICATION pub FOR TABLE keys;`+usersTable)
			for setting := range strings.SplitSeq(c.settings, ";") {
				if setting != "" {
					db.Exec(`ALTER DATABASE ` + db.Name + ` SET ` + setting)
				}
			}

			var mu sync.Mutex
			got := make([][]string, len(keyTypes))
			f.tables = func(in *instance) []pgfeed.Table {
				table.Rules = []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
					mu.Lock()
					defer mu.Unlock()
					for i, k := range keyTypes {
						got[i] = append(got[i], "text "+row.Text(table.Columns[i]))
						for _, into := range k.into {
							got[i] = append(got[i], into(func(into any) { row.Scan(table.Columns[i], into) }))
						}
					}
					return nil
				})}
				return []pgfeed.Table{table}
			}
			in := f.start()
			in.awaitActive()
			db.Exec(`INSERT INTO keys VALUES (` + strings.Join(values, ", ") + `)`)
			f.awaitSlot(f.confirmedUpToNow())
			must(t, differs("rows that could not be mapped", in.feed.Stats().Unmapped, 0))

			conn, err := pgx.Connect(t.Context(), db.URL)
			must(t, err)
			defer conn.Close(context.Background())
			mu.Lock()
			defer mu.Unlock()
			for i, k := range keyTypes {
				query := `SELECT ` + table.Columns[i] + ` FROM keys`
				printed, err := conn.PgConn().Exec(t.Context(), query).ReadAll()
				must(t, err)
				wanted := []string{"text " + string(printed[0].Rows[0][0])}
				if k.plain != "" {
					wanted = append(wanted, "text "+k.plain)
				}
				for _, into := range k.into {
					// A pooler's clients often use the simple protocol, which has only text. pgx cannot scan some values in either.
					before := len(wanted)
					for _, formats := range []pgx.QueryResultFormats{nil, {pgx.TextFormatCode}} {
						var err error
						want := into(func(into any) { err = conn.QueryRow(t.Context(), query, formats).Scan(into) })
						if err == nil && (formats == nil || c.settings == "") {
							wanted = append(wanted, want)
						}
					}
					if len(wanted) == before && c.settings == "" {
						t.Errorf("%s: no query can be scanned", k.column)
					}
				}
				for _, want := range wanted {
					if !slices.Contains(got[i], want) {
						t.Errorf("%s: the rule got %q, and not %q", k.column, got[i], want)
					}
				}
			}
		})
	}
}

func TestManyKeysOfATypeThatNeedsTheServer(t *testing.T) {
	t.Parallel()
	const rows = 3000
	f := newFleet(t, pgtest.Start(t), redistest.Start(t), `CREATE TYPE mood AS ENUM ('glad');
		CREATE TABLE users (id numeric, at timestamptz, mood mood, name text, PRIMARY KEY (id, at, mood));`+published)
	f.db.Exec(`ALTER DATABASE ` + f.db.Name + ` SET DateStyle = German`) // or only the numeric would need it
	var mu sync.Mutex
	seen := map[int64]bool{}
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: "users", Columns: []string{"id", "at", "mood"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
			var at time.Time
			row.Scan("at", &at)
			mu.Lock()
			defer mu.Unlock()
			if at.Unix() == row.Int64("id") {
				seen[at.Unix()] = true
			}
			return []int64{at.Unix()}
		})}}}
	}
	in := f.start()
	in.awaitActive()
	f.db.Exec(fmt.Sprintf(`INSERT INTO users SELECT n, to_timestamp(n), 'glad', 'a' FROM generate_series(1, %d) n`, rows))
	f.awaitSlot(f.confirmedUpToNow())
	mu.Lock()
	must(t, differs("rows whose columns belong together", len(seen), rows))
	mu.Unlock()

	// The stream has a value that the type no longer has.
	in.warm(1)
	in.feed.Close()
	f.db.Exec(`UPDATE users SET name = 'A' WHERE id = 1`)
	f.db.Exec(`ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'`)
	in.startFeed(in.config()).wantLogged("the server cannot read a key back")
	in.cacheNewName("B")
}

func TestKeysFollowAChangeOfTheDatabasesSettings(t *testing.T) {
	t.Parallel()
	f := newFleet(t, pgtest.Start(t), redistest.Start(t), usersTable+`CREATE TABLE days (at timestamptz PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE days`)
	var printed atomic.Value
	f.tables = func(in *instance) []pgfeed.Table {
		return []pgfeed.Table{{Name: "days", Columns: []string{"at"}, Rules: []pgfeed.Rule{pgfeed.Keys(in.users, func(row pgfeed.Row) []int64 {
			printed.Store(row.Text("at"))
			return nil
		})}}}
	}
	in := f.start()
	in.awaitActive()
	f.db.Exec(`ALTER DATABASE ` + f.db.Name + ` SET TimeZone = 'Asia/Kathmandu'`)
	in.awaitClears(2)
	f.db.Exec(`INSERT INTO days VALUES ('2026-01-02 00:00Z')`)
	f.awaitSlot(f.confirmedUpToNow())
	must(t, differs("the key", fmt.Sprint(printed.Load()), "2026-01-02 05:45:00+05:45"))
}

func TestARuleGetsARowTwiceOnlyIfThatCanGiveOtherKeys(t *testing.T) {
	t.Parallel()
	postgres, redis := pgtest.Start(t), redistest.Start(t)
	for _, c := range []struct {
		read func(pgfeed.Row) string
		want []string
	}{
		{func(row pgfeed.Row) string { return row.Text("size") }, []string{"0.1"}},
		{func(row pgfeed.Row) string { return as[float64](func(into any) { row.Scan("size", into) }) }, []string{"float64 0.1", "float64 0.10000000149011612"}},
	} {
		f := newFleet(t, postgres, redis, usersTable+`CREATE TABLE sizes (size real PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE sizes`)
		next := f.record("sizes", []string{"size"}, c.read)
		f.db.Exec(`INSERT INTO sizes VALUES (0.1)`)
		next(c.want...)
	}
}
