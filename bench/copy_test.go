package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// flatRecord needs no copy, and record has a slice and a pointer more.
type (
	flatRecord struct {
		ID      int64
		Name    string
		Email   string
		Banned  bool
		Created time.Time
	}
	record struct {
		flatRecord
		Roles   []string
		Address *struct{ Street, City string }
	}
)

func sampleRecord(id int) record {
	return record{
		flatRecord{int64(id), fmt.Sprint("user ", id), fmt.Sprintf("user%d@shop.example", id), false, time.Now()},
		[]string{"reader", "editor"}, &struct{ Street, City string }{"1 High Street", "Leeds"},
	}
}

// benchmarkCopy times a hit with a copy, a hit without, and decoding the value's JSON.
func benchmarkCopy[V any](b *testing.B, name string, value V) {
	for _, immutable := range []bool{false, true} {
		b.Run(fmt.Sprintf("%s/hit,Immutable=%t", name, immutable), func(b *testing.B) {
			c, ctx := open(b, "", tiered.Config[int, V]{Name: "records", TTL: time.Hour, Immutable: immutable}), context.Background()
			check(b, c.Set(ctx, 1, value))
			b.ReportAllocs()
			for b.Loop() {
				if _, ok, _ := c.GetIfPresent(ctx, 1); !ok {
					b.Fatal("a miss")
				}
			}
		})
	}
	b.Run(name+"/JSON", func(b *testing.B) {
		data, err := json.Marshal(value)
		check(b, err)
		b.ReportAllocs()
		for b.Loop() {
			check(b, json.Unmarshal(data, new(V)))
		}
	})
}

func BenchmarkCopy(b *testing.B) {
	records, flat := make([]record, 500), make([]flatRecord, 500)
	var object map[string]any
	for i := range records {
		records[i] = sampleRecord(i)
		flat[i] = records[i].flatRecord
	}
	data, err := json.Marshal(records[0])
	check(b, err)
	check(b, json.Unmarshal(data, &object))
	benchmarkCopy(b, "1 flat", flat[0])
	benchmarkCopy(b, "500 flat", flat)
	benchmarkCopy(b, "1 record", &records[0])
	benchmarkCopy(b, "500 records", records)
	benchmarkCopy(b, "1 map", object)
}
