package codec_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/typepb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/tiered"
)

// table holds the same data as a typepb.Type, a generated message that needs no protoc here.
type (
	table struct {
		Name   string   `json:"name"`
		Fields []column `json:"fields"`
	}
	column struct {
		Number   int32  `json:"number"`
		Name     string `json:"name"`
		Packed   bool   `json:"packed"`
		Defaults string `json:"default_value"`
	}
)

func sample(rows int) (table, *typepb.Type) {
	random := rand.New(rand.NewPCG(1, 1))
	words := strings.Fields("red green blue small large cotton steel wooden lamp chair table shelf with for and without kitchen garden")
	plain, message := table{Name: "products"}, &typepb.Type{Name: "products"}
	for range rows {
		text := make([]string, 8)
		for i := range text {
			text[i] = words[random.IntN(len(words))]
		}
		c := column{random.Int32N(1e6), fmt.Sprintf("%016x", random.Uint64()), random.IntN(2) == 0, strings.Join(text, " ")}
		plain.Fields = append(plain.Fields, c)
		message.Fields = append(message.Fields, &typepb.Field{Number: c.Number, Name: c.Name, Packed: c.Packed, DefaultValue: c.Defaults})
	}
	return plain, message
}

func benchmark[V any](b *testing.B, name string, c tiered.Codec[V], value V) {
	data := marshal(b, c, value)
	b.Run(name+"/encode", func(b *testing.B) {
		for b.Loop() {
			if _, err := c.Marshal(value); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(float64(len(data)), "bytes")
	})
	b.Run(name+"/decode", func(b *testing.B) {
		for b.Loop() {
			if _, err := c.Unmarshal(data); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkCodecs(b *testing.B) {
	for _, rows := range []int{1, 500} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			plain, message := sample(rows)
			benchmark(b, "JSON", tiered.JSON[table]{}, plain)
			benchmark(b, "CBOR", codec.CBOR[table](), plain)
			benchmark(b, "Proto", codec.Proto[*typepb.Type](), message)
			benchmark(b, "Zstd(JSON)", codec.Zstd(tiered.JSON[table]{}), plain)
			benchmark(b, "Zstd(CBOR)", codec.Zstd(codec.CBOR[table]()), plain)
			benchmark(b, "Zstd(Proto)", codec.Zstd(codec.Proto[*typepb.Type]()), message)

			text := marshal(b, tiered.JSON[table]{}, plain)
			benchmark(b, "text/JSON", tiered.JSON[string]{}, string(text))
			benchmark(b, "text/String", codec.String[string](), string(text))
			benchmark(b, "text/Bytes", codec.Bytes[[]byte](), text)
		})
	}
}
