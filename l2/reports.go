package l2

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// reportsKey ends the key of the instances' reports, and names the format's version.
	reportsKey = "reports1"
	// An instance that has gone silent is listed for keepSilent, or until maxSilent others have.
	keepSilent = 10 * time.Minute
	maxSilent  = 200
)

var (
	writeReportScript = newScript("reports_write")
	readReportsScript = newScript("reports_read")
)

func (s *Store) controlKey(name string) string {
	return s.cfg.Prefix + ":#{" + s.cfg.Prefix + "}:" + name
}

// Report stores what this instance says of itself. An empty report takes it off the roll for good.
func (s *Store) Report(ctx context.Context, report string) error {
	write := writeReportScript.On([]string{s.controlKey(reportsKey)},
		s.instance, report, transport.Millis(keepSilent), transport.Millis(wire.SilentAfter), maxSilent)
	if err := s.t.Do(ctx, write).First(); err != nil {
		return err
	}
	return write.Err()
}

// Roll reads the fleet's instances, in no order, in one round trip.
func (s *Store) Roll(ctx context.Context) (wire.Roll, error) {
	read := readReportsScript.On([]string{s.controlKey(reportsKey), s.controlKey("roster1")})
	if err := s.t.Do(ctx, read).First(); err != nil {
		return wire.Roll{}, err
	}
	reply, err := read.StringSlice()
	if err != nil {
		return wire.Roll{}, err
	}
	if len(reply)%3 != 1 {
		return wire.Roll{}, fmt.Errorf("the script that reads the reports returned %d values", len(reply))
	}
	return rollOf(reply), nil
}

// rollOf decodes what lua/reports_read.lua returns.
func rollOf(reply []string) wire.Roll {
	now := time.UnixMilli(int64(transport.Number(reply[0])))
	since := func(millis string) time.Duration { return now.Sub(time.UnixMilli(int64(transport.Number(millis)))) }
	members, left := map[string]wire.Member{}, map[string]bool{}
	for item := range slices.Chunk(reply[1:], 3) {
		kind, name, value := item[0], item[1], item[2]
		if kind == "r" {
			at, report, ok := strings.Cut(value, " ")
			if left[name] = ok && report == ""; report != "" && since(at).Abs() <= keepSilent {
				members[name] = wire.Member{Name: name, Silence: max(0, since(at)), Report: report}
			}
			continue
		}
		if _, listed := members[name]; !listed && !left[name] {
			members[name] = wire.Member{Name: name, Silence: max(0, since(value)+memberLife)}
		}
	}
	return wire.Roll{Members: slices.Collect(maps.Values(members))}
}
