package tiered_test

import (
	"database/sql"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func zone(name string) *time.Location {
	loaded, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return loaded
}

// checkShared requires one load for two instances with each codec, and answers that show takes for the row.
func checkShared[V any](t *testing.T, name string, row V, show func(V) string, codecs ...tiered.Codec[V]) {
	t.Run(name, func(t *testing.T) {
		if codecs == nil {
			codecs = []tiered.Codec[V]{nil, codec.Zstd(codec.CBOR[V]())}
		}
		addr := redistest.Start(t).Addr()
		for _, c := range codecs {
			var loads atomic.Int64
			cfg := giving(func() V { loads.Add(1); return row }, func(cfg *tiered.Config[int, V]) { cfg.Codec = c })
			a, b := instance(t, addr, cfg), instance(t, addr, cfg)
			for _, cache := range []*tiered.Cache[int, V]{a, a, b, b} {
				equal(t, "answer", show(lookup(t, cache, 1).Value), show(row))
			}
			equal(t, "warnings", fmt.Sprint(a.Stats().Warnings), "[]")
			equal(t, "loads", loads.Load(), 1)
		}
	})
}

func printed[V any](value V) string { return fmt.Sprintf("%+v", value) }

// timeText shows a time's zone, and what its rules make of the time half a year later.
func timeText(t time.Time) string {
	return fmt.Sprint(t.Round(0), " in ", t.Location(), ", then ", t.AddDate(0, 6, 0))
}

type stamp time.Time

func (s stamp) MarshalJSON() ([]byte, error)     { return time.Time(s).MarshalJSON() }
func (s *stamp) UnmarshalJSON(data []byte) error { return (*time.Time)(s).UnmarshalJSON(data) }

func TestOrdinaryRowsAreShared(t *testing.T) {
	type row struct {
		Name    sql.NullString
		Missing sql.Null[int32]
		ID      uuid.UUID
		Price   decimal.Decimal
		Free    decimal.Decimal
		Large   *big.Int
		Zero    *big.Int
		Share   *big.Rat
		Addr    netip.Addr
		Network netip.Prefix
		IP      net.IP
		Query   url.Values
		Empty   []string `json:",omitempty"`
		Secret  string   `json:"-"`
		cached  *int     //nolint:unused // it is to stay zero
	}
	checkShared(t, "row", row{
		Name: sql.NullString{String: "ann", Valid: true}, ID: uuid.New(), Price: decimal.New(1250, -2),
		Large: new(big.Int).Lsh(big.NewInt(-3), 100), Zero: new(big.Int), Share: big.NewRat(3, 1),
		Addr: netip.MustParseAddr("fe80::1%eth0"), Network: netip.MustParsePrefix("192.0.2.0/24"), IP: net.IP{192, 0, 2, 1},
		Query: url.Values{"q": {"tea"}}, Empty: []string{},
	}, printed)

	checkShared(t, "null UUID", uuid.NullUUID{}, printed, nil)

	now, winter := time.Now(), time.Date(2027, 1, 1, 9, 0, 0, 0, time.UTC)
	times := []time.Time{
		now, now.UTC(), {}, now.In(time.FixedZone("CET", 3600)), now.In(time.FixedZone("", -12600)), now.In(zone("Etc/UTC")),
		winter, winter.In(zone("Europe/London")), winter.In(zone("Europe/Berlin")), winter.In(zone("Africa/Lagos")),
	}
	byName := map[string]sql.NullTime{}
	for i, at := range times {
		checkShared(t, fmt.Sprint("time ", i), at, timeText)
		byName[fmt.Sprint(i)] = sql.NullTime{Time: at, Valid: true}
	}
	checkShared(t, "a type declared as a time", stamp(now), func(s stamp) string { return timeText(time.Time(s)) }, nil)
	checkShared(t, "times in a map", byName, func(m map[string]sql.NullTime) (text string) {
		for i := range times {
			text += timeText(m[fmt.Sprint(i)].Time)
		}
		return text
	})
}

func messageText[M proto.Message](m M) string {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return fmt.Sprintf("%x %v", data, err)
}

func TestProtocolBuffersAreShared(t *testing.T) {
	message := &typepb.Type{Name: "t", Syntax: typepb.Syntax_SYNTAX_PROTO3, Fields: []*typepb.Field{{Number: 1, Packed: true}, {}}}
	messageText(message) // which fills its bookkeeping, as sending it does
	checkShared(t, "plain", message, messageText, nil, codec.CBOR[*typepb.Type](), codec.Proto[*typepb.Type]())
	checkShared(t, "timestamp", timestamppb.Now(), messageText, nil, codec.Proto[*timestamppb.Timestamp]())
	object, err := structpb.NewStruct(map[string]any{"list": []any{1, "a", nil, map[string]any{"b": true}}})
	must(t, err)
	checkShared(t, "oneof", object, messageText, nil, codec.Proto[*structpb.Struct]())
}

func TestRowsFromPgxAreShared(t *testing.T) {
	type row struct {
		Now, Plain, Day time.Time
		Wrapped         pgtype.Timestamptz
		Never           pgtype.Timestamptz
		Date            pgtype.Date
		Text            pgtype.Text
		ID              pgtype.UUID
		Price, Round    pgtype.Numeric
		Document        map[string]any
	}
	var r row
	pgtest.Start(t).NewDatabase(t).Scan(`SELECT now(), now() AT TIME ZONE 'UTC', current_date, now(), NULL::timestamptz, current_date,
		'a', gen_random_uuid(), 12.50::numeric(8, 2), 1200::numeric, '{"seats": 3, "tags": ["a"]}'::jsonb`,
		&r.Now, &r.Plain, &r.Day, &r.Wrapped, &r.Never, &r.Date, &r.Text, &r.ID, &r.Price, &r.Round, &r.Document)
	checkShared(t, "row", r, func(r row) string { return printed(r) + timeText(r.Now) + timeText(r.Wrapped.Time) }, nil)
}
