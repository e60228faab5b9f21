package codec_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

type (
	page string
	blob []byte
)

func marshal[V any](tb testing.TB, c tiered.Codec[V], value V) []byte {
	tb.Helper()
	data, err := c.Marshal(value)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func roundTrip[V any](tb testing.TB, c tiered.Codec[V], value V) V {
	tb.Helper()
	decoded, err := c.Unmarshal(marshal(tb, c, value))
	if err != nil {
		tb.Fatal(err)
	}
	return decoded
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func wantFormat[V any](t *testing.T, c codec.Codec[V], name string, value V, stored string) {
	t.Helper()
	if data := marshal(t, c, value); string(data) != stored || c.CodecName() != name {
		t.Errorf("%s wrote %q, want %s and %q", c.CodecName(), data, name, stored)
	}
	if decoded, err := c.Unmarshal([]byte(stored)); err != nil || string(marshal(t, c, decoded)) != stored {
		t.Errorf("%s read %v, %v", name, decoded, err)
	}
}

// These bytes are in Redis and in write queues.
func TestVersion1Golden(t *testing.T) {
	wantFormat(t, codec.Bytes[blob](), "bytes1", blob{0, 0xff}, "by1:\x00\xff")
	wantFormat(t, codec.String[page](), "string1", "<p>\xff", "st1:<p>\xff")
	wantFormat(t, codec.String[string](), "string1", "", "st1:")

	messages := codec.Proto[*wrapperspb.StringValue]()
	wantFormat(t, messages, "proto1", wrapperspb.String("hi"), "pb1:\x0a\x02hi")
	wantFormat(t, messages, "proto1", wrapperspb.String(""), "pb1:")
	wantFormat(t, messages, "proto1", nil, "pb1:\x00")

	type row struct {
		ID  int `json:"id"`
		At  time.Time
		Own textOnly
	}
	wantFormat(t, codec.CBOR[row](), "cbor1", row{7, time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), textOnly{"12"}},
		"cb1:\xa3\x62id\x07\x62At\xc0\x78\x1e2026-01-02T03:04:05.000000006Z\x63Own\x6212")
}

// A compressor may improve, so only reading is pinned: here, of a frame with one raw block.
func TestZstdVersion1Golden(t *testing.T) {
	c := codec.Zstd(codec.String[string]())
	if got, err := c.Unmarshal([]byte("zs1:\x28\xb5\x2f\xfd\x20\x06\x31\x00\x00st1:hi")); got != "hi" {
		t.Errorf("got %q, %v", got, err)
	}
	if data := marshal(t, c, "hi"); !bytes.HasPrefix(data, []byte("zs1:\x28\xb5\x2f\xfd")) {
		t.Errorf("wrote %q", data)
	}
	type unnamed struct{ tiered.JSON[string] }
	for want, inner := range map[string]tiered.Codec[string]{
		"zstd1(json)": tiered.JSON[string]{}, "zstd1(cbor1)": codec.CBOR[string](), "zstd1(custom)": unnamed{},
	} {
		if c := codec.Zstd(inner); c.CodecName() != want || c.Unwrap() != inner {
			t.Errorf("%s around %T, want %s", c.CodecName(), c.Unwrap(), want)
		}
	}
}

func TestZstdStopsAtTheLimit(t *testing.T) {
	c := codec.Zstd(codec.Bytes[[]byte]())
	largest := make([]byte, tiered.MaxValueBytes-len("by1:"))
	if !bytes.Equal(roundTrip(t, c, largest), largest) {
		t.Error("the largest value changed")
	}
	_, err := c.Marshal(append(largest, 0))
	wantError(t, err, "16777217 bytes before compression")

	tooLarge := append([]byte("by1:\x00"), largest...)
	var streamed bytes.Buffer // a stream does not announce its size
	writer, _ := zstd.NewWriter(&streamed, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if _, err := writer.Write(tooLarge); err != nil || writer.Close() != nil {
		t.Fatal(err)
	}
	for _, frames := range [][]byte{
		streamed.Bytes(), writer.EncodeAll(tooLarge, nil), bytes.Repeat(writer.EncodeAll(tooLarge[:1<<20], nil), 17),
	} {
		_, err := c.Unmarshal(append([]byte("zs1:"), frames...))
		wantError(t, err, "exceeds configured limit")
	}
}

func TestZstdServesManyGoroutinesAndBubbles(t *testing.T) {
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			c := codec.Zstd(codec.String[string]())
			var all sync.WaitGroup
			for i := range 20 {
				all.Go(func() {
					if value := strings.Repeat(string(rune('a'+i)), i*100); roundTrip(t, c, value) != value {
						t.Errorf("value %d changed", i)
					}
				})
			}
			all.Wait()
		})
	}
}

func TestBytesShareNoMemory(t *testing.T) {
	value := blob("abc")
	decoded := roundTrip(t, codec.Bytes[blob](), value)
	clear(value)
	if string(decoded) != "abc" || cap(decoded) != len(decoded) {
		t.Errorf("got %q with capacity %d", decoded, cap(decoded))
	}
}

func TestProtoKeepsUnknownFields(t *testing.T) {
	message := wrapperspb.String("hi")
	message.ProtoReflect().SetUnknown([]byte{0x10, 0x07})
	if decoded := roundTrip(t, codec.Proto[*wrapperspb.StringValue](), message); !proto.Equal(decoded, message) {
		t.Errorf("got %v", decoded)
	}
}

func TestDamagedPayloadsAreErrors(t *testing.T) {
	_, err := codec.Proto[*wrapperspb.StringValue]().Unmarshal([]byte("pb1:\x0a\x09hi"))
	wantError(t, err, "codec proto1: ")
	_, err = codec.CBOR[[]int]().Unmarshal([]byte("cb1:\x9a\x00\xff\xff\xff"))
	wantError(t, err, "codec cbor1: ")
	_, err = codec.Zstd(codec.String[string]()).Unmarshal([]byte("zs1:\x28\xb5\x2f\xfd\x20"))
	wantError(t, err, "codec zstd1(string1): ")
}

// version is a build of a service, which keeps a text in a cache with some codec.
type version struct {
	name      string
	marshal   func(text string) ([]byte, error)
	unmarshal func(data []byte) error
	// start starts an instance whose loader answers with loaded.
	start func(t *testing.T, redisURL, loaded string) instance
}

// instance reads a key, and reports whether it got want.
type instance func(key, want string) (same bool, tier tiered.Tier)

func versionOf[V any](name string, c tiered.Codec[V], valueOf func(string) V) version {
	return version{
		name:      name,
		marshal:   func(text string) ([]byte, error) { return c.Marshal(valueOf(text)) },
		unmarshal: func(data []byte) error { _, err := c.Unmarshal(data); return err },
		start: func(t *testing.T, redisURL, loaded string) instance {
			group, err := tiered.NewGroup(tiered.GroupConfig{
				Redis: l2.Config{Prefix: "tiercache", URL: redisURL, Timeout: 10 * time.Second}, Logger: slog.New(slog.DiscardHandler),
			})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = group.Close() })
			cache, err := tiered.New(group, tiered.Config[string, V]{
				Name: "texts", TTL: time.Hour, Codec: c, MaxEntries: 100,
				Load: func(context.Context, string) (V, error) { return valueOf(loaded), nil },
			})
			if err != nil {
				t.Fatal(err)
			}
			return func(key, want string) (bool, tiered.Tier) {
				r, err := cache.Lookup(t.Context(), key)
				if err != nil {
					t.Fatal(err)
				}
				return bytes.Equal(marshal(t, c, r.Value), marshal(t, c, valueOf(want))), r.Tier
			}
		},
	}
}

func versionsOf[V any](name string, c tiered.Codec[V], valueOf func(string) V) []version {
	return []version{versionOf(name, c, valueOf), versionOf("zstd "+name, codec.Zstd(c), valueOf)}
}

func allVersions() (all []version) {
	same := func(text string) string { return text }
	all = append(all, versionsOf("json", tiered.JSON[string]{}, same)...)
	all = append(all, versionsOf("cbor", codec.CBOR[string](), same)...)
	all = append(all, versionsOf("string", codec.String[string](), same)...)
	all = append(all, versionsOf("bytes", codec.Bytes[blob](), func(text string) blob { return blob(text) })...)
	return append(all, versionsOf("proto", codec.Proto[*wrapperspb.StringValue](), wrapperspb.String)...)
}

// The write queue has no schema, and relies on this.
func TestNoCodecReadsTheBytesOfAnother(t *testing.T) {
	versions := allVersions()
	for _, writer := range versions {
		for _, text := range []string{"", "null", `"quoted"`, "12", "st1:", "by1:x", "\x0a\x02hi"} {
			data, err := writer.marshal(text)
			if err != nil {
				t.Fatal(err)
			}
			for _, reader := range versions {
				if err := reader.unmarshal(data); (err == nil) != (reader.name == writer.name) {
					t.Errorf("%s read %q from %s: %v", reader.name, text, writer.name, err)
				}
			}
		}
	}
}

// verbatim is a user's own codec, which has no name and accepts any bytes.
type verbatim struct{}

func (verbatim) Marshal(text string) ([]byte, error)   { return []byte(text), nil }
func (verbatim) Unmarshal(data []byte) (string, error) { return string(data), nil }

func TestChangingTheCodecGivesMisses(t *testing.T) {
	url := redistest.Start(t).URL()
	versions := append(allVersions(), versionsOf("own", verbatim{}, func(text string) string { return text })...)
	var writers, readers []instance
	for _, v := range versions {
		writers, readers = append(writers, v.start(t, url, `"old"`)), append(readers, v.start(t, url, `"new"`))
	}
	for before, write := range writers {
		for after, read := range readers {
			key := versions[before].name + " to " + versions[after].name
			if key == "json to own" || key == "own to json" {
				continue // neither has a name, so it is for Schema to tell them apart
			}
			write(key, `"old"`)
			want, wantTier := `"new"`, tiered.TierSource
			if before == after {
				want, wantTier = `"old"`, tiered.TierL2
			}
			if same, tier := read(key, want); !same || tier != wantTier {
				t.Errorf("%s: right value %v, from %v", key, same, tier)
			}
		}
	}
}
