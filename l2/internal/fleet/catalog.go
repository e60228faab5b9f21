package fleet

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// disputeLife is how long a cache stays disputed after two shapes of its keys were last seen, unless all instances agree sooner.
	// That is long enough for a silent member to lapse, and then for an invalidator to read the shape again.
	disputeLife = MemberLife + wire.DeclarationLife + 5*time.Second
	// anyShape is a shape that no cache has, and that admits every text.
	anyShape = "any"
	// An invalidator waits this long for the members to answer its joining, and for Redis to answer at all.
	answerWait, contactWait = time.Second, 2 * time.Second
	answerPoll              = 10 * time.Millisecond
)

var declaredScript = changelog.Script(transport.Lua(lua, "disputes", "declared"))

// Declare has each later full heartbeat tell the fleet of a cache, and of the shape by which this instance spells its keys.
func (f *Fleet) Declare(cache, keyShape string, tombstoneMillis int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.caches[cache] = strconv.FormatInt(tombstoneMillis, 10) + " " + keyShape
	f.undeclared = true
}

// Declared tells an invalidator what the members have declared of a cache, or gives wire.ErrUnknownCache.
// The caller may go by the shape for wire.DeclarationLife.
func (f *Fleet) Declared(ctx context.Context, cache string) (keyShape string, tombstoneMillis int64, err error) {
	for start, called := time.Now(), false; ; called = true {
		reply, err := f.t.Ask(ctx, f.log.Command(declaredScript, changelog.Expected{}, f.scriptKeys(), cache)).StringSlice()
		if err != nil || len(reply) != 2 {
			return "", 0, cmp.Or(err, fmt.Errorf("the catalog's script returned %q", reply))
		}
		if digits, keyShape, found := strings.Cut(reply[0], " "); found {
			// While the cache is disputed, any write clears it, so either side's spelling will do.
			if disputedFor := time.Duration(transport.Number(reply[1])) * time.Millisecond; disputedFor > wire.DeclarationLife+time.Second {
				keyShape = anyShape
			}
			tombstoneMillis = int64(transport.Number(digits))
			f.Declare(cache, keyShape, tombstoneMillis)
			return keyShape, tombstoneMillis, nil
		}
		// A member that has the cache may be about to say so.
		if members := f.view.Load().members; members == 0 || time.Since(start) >= answerWait/2 {
			return "", 0, unknownCache(cache, members)
		}
		if !called { // the catalog may have been evicted, and a call has the members declare their caches again
			f.callForReports()
		}
		if !wait.Sleep(ctx, 5*answerPoll) {
			return "", 0, ctx.Err()
		}
	}
}

func unknownCache(cache string, members int) error {
	which, hint := fmt.Sprintf("%.120q", cache), "check its name"
	if cache == wire.TagSpace {
		which, hint = "with tags", "set Config.Tags on the instances first"
	}
	if members == 0 {
		hint = "no instance is running, so check the prefix and the address too"
	}
	return fmt.Errorf("%w %s: %s", wire.ErrUnknownCache, which, hint)
}

// AwaitHeard waits, briefly, for Redis and then for a member to read that this invalidator has joined. An invalidator may
// be gone within milliseconds. If Redis lost its joining and its writes before anyone had read them, nobody would miss them.
func (f *Fleet) AwaitHeard(ctx context.Context) error {
	contact, cancel := context.WithTimeout(ctx, contactWait)
	defer cancel()
	if !f.t.Await(contact, f.t.Up) {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w: %s", transport.ErrDown, cmp.Or(f.t.Health().LastError, "no answer yet")))
	}
	for joined, start := f.log.Position().ID, time.Now(); ; {
		if err := f.log.Sync(ctx); err != nil {
			return err
		}
		if v := f.view.Load(); v.members == 0 || !v.heard.Before(joined) {
			return nil
		}
		if time.Since(start) >= answerWait {
			f.t.Logger.Warn("No instance has heard of this invalidator; if Redis loses its writes before one does, nobody will replay them")
			return nil
		}
		if !wait.Sleep(ctx, answerPoll) {
			return ctx.Err()
		}
	}
}
