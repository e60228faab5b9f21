package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// An instance that has gone silent is listed for keepSilent, or until maxSilent others have.
	keepSilent, maxSilent = 10 * time.Minute, 200
	// weightUnits is how many of the units of lua/shares.lua make a weight of 1.
	weightUnits = 1000
)

var (
	writeReportScript = transport.NewScript(transport.Lua(lua, "reports_write"))
	readReportsScript = transport.NewScript(transport.Lua(lua, "reports_read"))
	sharesScript      = transport.NewScript(transport.Lua(lua, "shares"))

	errLateReport = errors.New("redis already has this report of demand, or a later one")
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

// ExchangeShare reports this instance's demand, and returns its part of the budget.
func (f *Fleet) ExchangeShare(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	keys := []string{f.t.ControlKey("shares1"), f.t.ControlKey("members")}
	return grantOf(report, f.t.Ask(ctx, sharesScript.On(keys, shareArgs(f.log.Instance, report)...)))
}

// shareArgs are the arguments that lua/shares.lua takes.
func shareArgs(instance string, r wire.ShareReport) []any {
	units := func(weight float64) int64 { return int64(math.Round(weight * weightUnits)) }
	return []any{
		instance, r.Serial, units(r.Held), units(min(r.Wanted, float64(r.Instances))), r.Instances,
		r.Last.Serial, r.Last.At, wire.LoanLife.Milliseconds(), wire.CutLife.Milliseconds(),
	}
}

func grantOf(report wire.ShareReport, exchange *redis.Cmd) (wire.ShareGrant, error) {
	reply, err := exchange.Int64Slice()
	if err != nil || len(reply) != 4 {
		return wire.ShareGrant{}, cmp.Or(err, errLateReport)
	}
	weight := func(i int) float64 { return float64(reply[i]) / weightUnits }
	return wire.ShareGrant{Serial: report.Serial, At: uint64(reply[0]), Weight: weight(1), Fallback: weight(2), Reach: weight(3)}, nil
}
