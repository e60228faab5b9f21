package l2

import (
	"context"
	"errors"
	"math"

	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// sharesKey ends the ledger's key, and names the format's version.
	sharesKey = "shares1"
	// weightUnits is how many of the ledger's units make a weight of 1.
	weightUnits = 1000
)

var (
	sharesScript = newScript("shares")

	errLateReport = errors.New("redis already has this report of demand, or a later one")
)

// ExchangeShare reports this instance's demand, and returns its part of the budget.
func (s *Store) ExchangeShare(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	exchange := sharesScript.On([]string{s.controlKey(sharesKey), s.controlKey("members")}, shareArgs(s.instance, report)...)
	if err := s.t.Do(ctx, exchange).First(); err != nil {
		return wire.ShareGrant{}, err
	}
	reply, err := exchange.Int64Slice()
	if err != nil {
		return wire.ShareGrant{}, err
	}
	return grantOf(report, reply)
}

// shareArgs are the arguments that lua/shares.lua takes.
func shareArgs(instance string, r wire.ShareReport) []any {
	units := func(weight float64) int64 { return int64(math.Round(weight * weightUnits)) }
	return []any{
		instance, r.Serial, units(r.Held), units(min(r.Wanted, float64(r.Instances))), r.Instances,
		r.Last.Serial, r.Last.At, wire.LoanLife.Milliseconds(), wire.PledgeLife.Milliseconds(),
	}
}

func grantOf(report wire.ShareReport, reply []int64) (wire.ShareGrant, error) {
	if len(reply) != 4 {
		return wire.ShareGrant{}, errLateReport
	}
	weight := func(i int) float64 { return float64(reply[i]) / weightUnits }
	return wire.ShareGrant{Serial: report.Serial, At: uint64(reply[0]), Weight: weight(1), Fallback: weight(2), Reach: weight(3)}, nil
}
