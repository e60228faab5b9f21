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
	// The time is worked out here, and errs on the early side. A request that is held up then claims no more than was true.
	v := f.view.Load()
	if v.millis == 0 {
		return transport.ErrDown
	}
	made := fmt.Sprint(int64(v.millis) + report.Made.Sub(v.at).Milliseconds())
	return f.t.Ask(ctx, feedScript.On([]string{f.t.ControlKey("state")}, feedField+slot, made, report.Encode(), spare.Milliseconds())).Err()
}

// feedReports are those that the heartbeats have found.
type feedReports struct {
	// decoded has the last heartbeat's, by field and value. Each is dated once, so that it ages even if Redis's clock goes back.
	decoded map[[2]string]feedlag.Report
	// A report vouches for invalidations that are in the log before it. So those of a heartbeat
	// are held until this instance has read as far as the log went then.
	held      map[string]feedlag.Report
	heldUntil changelog.ID
	anyPassed bool // the listener has some
}

func (f *Fleet) adoptFeeds(s *changelog.State) {
	r, read := &f.feeds, f.log.Position().ID
	decoded, found := map[[2]string]feedlag.Report{}, map[string]feedlag.Report{}
	for field, value := range s.Fields {
		slot, ok := strings.CutPrefix(field, feedField)
		if !ok {
			continue
		}
		report, known := r.decoded[[2]string{field, value}]
		if !known {
			made, text, _ := strings.Cut(value, " ")
			age := time.Duration(s.Millis-min(transport.Number(made), s.Millis)) * time.Millisecond
			var err error
			if report, err = feedlag.Decode(text, s.AskedAt.Add(-age)); err != nil {
				continue
			}
		}
		decoded[[2]string{field, value}], found[slot] = report, report
	}
	r.decoded = decoded

	switch {
	case !read.Before(s.Tip.ID):
		f.passFeeds(found)
		r.held = nil
	case r.held == nil || s.Tip.ID.Before(r.heldUntil): // the log has gone back
		r.held, r.heldUntil = found, s.Tip.ID
	case !read.Before(r.heldUntil):
		f.passFeeds(r.held)
		r.held, r.heldUntil = found, s.Tip.ID
	}
}

func (f *Fleet) passFeeds(reports map[string]feedlag.Report) {
	if f.feeds.anyPassed || len(reports) > 0 {
		f.listener.Feeds(reports)
	}
	f.feeds.anyPassed = len(reports) > 0
}
