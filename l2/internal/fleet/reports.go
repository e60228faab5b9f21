package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// An instance that has gone silent is listed for keepSilent, or until maxSilent others have.
const keepSilent, maxSilent = 10 * time.Minute, 200

var (
	writeReportScript = transport.NewScript(transport.Lua(lua, "reports_write"))
	readReportsScript = transport.NewScript(transport.Lua(lua, "reports_read"))
)

// Report stores what this instance says of itself. An empty report takes it off the list for good.
func (f *Fleet) Report(ctx context.Context, report string) error {
	return f.t.Ask(ctx, writeReportScript.On([]string{f.t.ControlKey("reports1")},
		f.log.Instance, report, transport.Millis(keepSilent), transport.Millis(wire.SilentAfter), maxSilent)).Err()
}

// Members lists, in no order, the instances that have reported of late and the members that have yet to.
func (f *Fleet) Members(ctx context.Context) ([]wire.Member, error) {
	reply, err := f.t.Ask(ctx, readReportsScript.On([]string{f.t.ControlKey("reports1"), f.t.ControlKey("roster1")})).StringSlice()
	if err != nil || len(reply)%3 != 1 {
		return nil, cmp.Or(err, fmt.Errorf("the script that reads the reports returned %d values", len(reply)))
	}
	timeOf := func(millis string) time.Time { return time.UnixMilli(int64(transport.Number(millis))) }
	now, members, left := timeOf(reply[0]), map[string]wire.Member{}, map[string]bool{}
	for item := range slices.Chunk(reply[1:], 3) {
		kind, name, value := item[0], item[1], item[2]
		if kind == "r" {
			at, report, ok := strings.Cut(value, " ")
			if left[name] = ok && report == ""; report != "" && now.Sub(timeOf(at)).Abs() <= keepSilent {
				members[name] = wire.Member{Name: name, Silence: max(0, now.Sub(timeOf(at))), Report: report}
			}
		} else if _, listed := members[name]; !listed && !left[name] {
			members[name] = wire.Member{Name: name, Silence: max(0, now.Sub(timeOf(value))+MemberLife)}
		}
	}
	return slices.Collect(maps.Values(members)), nil
}
