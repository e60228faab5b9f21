package fleet

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const feedField = "feed1:"

var feedScript = transport.NewScript(transport.Lua(lua, "feed"))

// ShareFeed stores a feed's report, unless Redis has one that was made within spare of it.
func (f *Fleet) ShareFeed(ctx context.Context, slot string, report feedlag.Report, spare time.Duration) error {
	if f.view.Load().millis == 0 {
		return transport.ErrDown
	}
	return f.t.Ask(ctx, f.storeFeed(slot, report, spare)).Err()
}

func (f *Fleet) storeFeed(slot string, report feedlag.Report, spare time.Duration) transport.Command {
	// The time is worked out here, and errs on the early side. A request that is held up then claims no more than was true.
	v := f.view.Load()
	made := fmt.Sprint(int64(v.millis) + report.Made.Sub(v.at).Milliseconds())
	return feedScript.On([]string{f.t.ControlKey("state")}, feedField+slot, made, report.Encode(), spare.Milliseconds())
}

// feedReports are those that the heartbeats have found.
type feedReports struct {
	// decoded has the last heartbeat's, by slot. Each is dated once, so that it ages even if Redis's clock goes back.
	decoded map[string]decodedFeed
	// A report vouches for invalidations that are in the log before it. So those of a heartbeat
	// are held until this instance has read as far as the log went then.
	held      map[string]feedlag.Report
	heldUntil changelog.ID
	anyPassed bool // the listener has some
}

type decodedFeed struct {
	value  string // of the field
	report feedlag.Report
	epoch  uint64 // in which the field was last seen
}

// decodeFeed dates a report by this instance's clock, and errs on the early side.
func decodeFeed(value string, s *changelog.State) (_ feedlag.Report, ok bool) {
	digits, text, _ := strings.Cut(value, " ")
	made := transport.Number(digits)
	age := time.Duration(s.Millis-min(made, s.Millis)) * time.Millisecond
	report, err := feedlag.Decode(text, s.AskedAt.Add(-age))
	return report, made > 0 && err == nil
}

func (f *Fleet) adoptFeeds(s *changelog.State) {
	r, read := &f.feeds, f.log.Position().ID
	decoded, found := map[string]decodedFeed{}, map[string]feedlag.Report{}
	for field, value := range s.Fields {
		slot, ok := strings.CutPrefix(field, feedField)
		if !ok {
			continue
		}
		// A damaged field leaves the last report in place, to grow old. Without one, the feed would count as retired.
		feed, known := r.decoded[slot]
		if feed.value != value {
			if report, ok := decodeFeed(value, s); ok {
				feed, known = decodedFeed{value: value, report: report}, true
			}
		}
		if known {
			feed.epoch = s.Epoch
			decoded[slot], found[slot] = feed, feed.report
		}
	}
	for slot, feed := range r.decoded {
		// A field that went with its epoch was lost, and not deleted. It is put back for the instances that start later.
		if _, kept := decoded[slot]; !kept && feed.epoch != s.Epoch && time.Since(feed.report.Made) < feedlag.ForgetAfter {
			decoded[slot], found[slot] = feed, feed.report
			f.t.RunOne(f.storeFeed(slot, feed.report, feedlag.ForgetAfter)) // after a failure, the next heartbeat tries again
		}
	}
	r.decoded = decoded

	switch {
	case !read.Before(s.Tip.ID):
		f.passFeeds(found)
		r.held = nil
	case r.held == nil || s.Tip.ID.Before(r.heldUntil): // the log has gone back
		r.held, r.heldUntil = found, s.Tip.ID
	case !read.Before(r.heldUntil): // the cursor has jumped a gap
		f.passFeeds(r.held)
		r.held, r.heldUntil = found, s.Tip.ID
	}
}

// Reached takes note that the log has been applied up to a record.
func (f *Fleet) Reached(id changelog.ID) {
	if r := &f.feeds; r.held != nil && !id.Before(r.heldUntil) {
		f.passFeeds(r.held)
		r.held = nil
	}
}

func (f *Fleet) passFeeds(reports map[string]feedlag.Report) {
	if f.feeds.anyPassed || len(reports) > 0 {
		f.listener.Feeds(reports)
	}
	f.feeds.anyPassed = len(reports) > 0
}
