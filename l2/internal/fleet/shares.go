package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// weightUnits is how many of the script's units make a weight of 1.
const weightUnits = 1000

var (
	sharesScript = transport.NewScript(transport.Lua(lua, "shares"))

	errLateReport = errors.New("redis already has this report of demand, or a later one")
)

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
