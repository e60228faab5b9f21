package entries

import (
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/wire"
)

func TestDamagedReportGivesNoKeys(t *testing.T) {
	for name, report := range map[string]string{
		"another format":  "th2\x01\x01a",
		"cut in a key":    "th1\x01\x01a\x01\x05ab",
		"cut in a number": "th1\x01\x01a\x80",
		"heat overflows":  "th1" + strings.Repeat("\xff", 10) + "\x01a",
		"too long":        "th1" + strings.Repeat("\x01\x01a", maxReportBytes/3+1),
	} {
		if hot := decodeReport([]byte(report)); hot != nil {
			t.Errorf("%s: got %d keys", name, len(hot))
		}
	}
}

func TestLongReportKeepsItsFirstKeys(t *testing.T) {
	hot := make([]wire.HotKey, 2000)
	for i := range hot {
		hot[i] = wire.HotKey{Key: strings.Repeat("k", 1000), Heat: uint64(i)}
	}
	if got := decodeReport(encodeReport(hot)); len(got) < 1000 || len(got) == len(hot) || !slices.Equal(got, hot[:len(got)]) {
		t.Errorf("got %d keys, want the first MiB of them", len(got))
	}
}

func FuzzDecodeReport(f *testing.F) {
	for _, seed := range []string{"th1\xac\x02\x0242\x01\x03a b", "", "th1", "th1\x00\x00", "th1\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, report []byte) {
		hot := decodeReport(report)
		again := encodeReport(hot)
		if len(hot) > 0 && len(again) > len(report) {
			t.Fatalf("%d bytes decoded to %d", len(report), len(again))
		}
		if got := decodeReport(again); len(report) < maxReportBytes/2 && !slices.Equal(got, hot) {
			t.Fatalf("%v came back as %v", hot, got)
		}
	})
}
