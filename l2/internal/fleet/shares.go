package fleet

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// weightUnits is how many of the units of lua/shares.lua make a weight of 1.
	weightUnits = 1000
	// calmReportEvery is how often an instance reports its demand while the fleet is calm.
	calmReportEvery = 15 * time.Second
	// calledFor is for how long every instance reports after a call for reports, and so how long no further call is needed.
	calledFor = 2 * time.Second
)

var (
	sharesScript = transport.NewScript(transport.Lua(lua, "shares"))
	callScript   = changelog.Script(transport.Lua(lua, "call"))

	errLateReport = errors.New("redis already has this report of demand, or a later one")
)

// shareReply is what lua/shares.lua returns.
type shareReply struct {
	wire.ShareGrant
	// calm means that no instance needs more than an equal share, and all divide the rate by the right count.
	calm bool
	// needsCall means that an instance needs more, and some that might lend to it are not reporting.
	needsCall bool
}

// demandReporter leaves out the reports of demand that would change nothing. Redis takes an instance that does not report to use an
// equal share, so one that has just that in a calm fleet may keep it unasked. A record in the log calls for reports once somebody needs a loan.
type demandReporter struct {
	send func(context.Context, wire.ShareReport) (shareReply, error)
	call func()

	mu sync.Mutex // guards the rest
	// kept is the grant that stands in for Redis's until keptUntil, for as long as the instance divides the rate by keptCount.
	kept      wire.ShareGrant
	keptUntil time.Time
	keptCount int
	calledAt  time.Time
}

// exchange is for one goroutine at a time.
func (d *demandReporter) exchange(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	if grant, ok := d.keptFor(report); ok {
		return grant, nil
	}
	reply, err := d.send(ctx, report)
	if d.note(report, reply) {
		d.call()
	}
	return reply.ShareGrant, err
}

func (d *demandReporter) keptFor(report wire.ShareReport) (_ wire.ShareGrant, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.kept, time.Now().Before(d.keptUntil) && report.Wanted <= 1 && report.Instances == d.keptCount
}

// note takes Redis's reply, which is zero after an error, and reports whether this instance is to call for reports.
func (d *demandReporter) note(report wire.ShareReport, reply shareReply) (call bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.keptUntil = time.Time{}
	switch {
	case now.Sub(d.calledAt) < calledFor:
	case reply.needsCall:
		d.calledAt = now
		return true
	case reply.calm && report.Held == 1 && reply.Weight == 1:
		d.kept, d.keptUntil, d.keptCount = reply.ShareGrant, now.Add(calmReportEvery), report.Instances
	}
	return false
}

// called has every report sent for a while.
func (d *demandReporter) called() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keptUntil, d.calledAt = time.Time{}, time.Now()
}

// forget has the next report sent, since Redis may be away or have lost the last one.
func (d *demandReporter) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keptUntil = time.Time{}
}

// ExchangeShare reports this instance's demand, unless Redis has no need of it, and returns its part of the budget.
func (f *Fleet) ExchangeShare(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	return f.demand.exchange(ctx, report)
}

func (f *Fleet) sendDemand(ctx context.Context, report wire.ShareReport) (shareReply, error) {
	keys := []string{f.t.ControlKey("shares1"), f.t.ControlKey("members")}
	return replyTo(report, f.t.Ask(ctx, sharesScript.On(keys, shareArgs(f.log.Instance, report)...)))
}

// callForReports does not wait. If the call is lost, a later report leads to another.
func (f *Fleet) callForReports() { f.t.Post(f.log.Command(callScript, changelog.Expected{}, nil)) }

// shareArgs are the arguments that lua/shares.lua takes.
func shareArgs(instance string, r wire.ShareReport) []any {
	units := func(weight float64) int64 { return int64(math.Round(weight * weightUnits)) }
	return []any{
		instance, r.Serial, units(r.Held), units(min(r.Wanted, float64(r.Instances))), r.Instances,
		r.Last.Serial, r.Last.At, wire.LoanLife.Milliseconds(), wire.CutLife.Milliseconds(),
	}
}

func replyTo(report wire.ShareReport, exchange *redis.Cmd) (shareReply, error) {
	reply, err := exchange.Int64Slice()
	if err != nil || len(reply) != 6 {
		return shareReply{}, cmp.Or(err, errLateReport)
	}
	weight := func(i int) float64 { return float64(reply[i]) / weightUnits }
	grant := wire.ShareGrant{Serial: report.Serial, At: uint64(reply[0]), Weight: weight(1), Fallback: weight(2), Reach: weight(3)}
	return shareReply{ShareGrant: grant, calm: reply[4] == 1, needsCall: reply[5] == 1}, nil
}
