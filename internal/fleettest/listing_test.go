package fleettest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const departuresKey = "tiercache:#{tiercache}:departures1"

// listing has the state of each other instance, by name.
type listing map[string]string

func (in *instance) name() string { return in.Group().Instance() }

func (in *instance) listing() listing {
	fleet, _ := in.Group().Fleet(ctx) // with an error it lists what it remembers
	states := listing{}
	for _, one := range fleet.Instances {
		switch {
		case one.Self:
		case one.ReplacedBy != "":
			states[one.Name] = "replaced by " + one.ReplacedBy
		case one.Silent:
			states[one.Name] = "missing"
		case one.Unknown:
			states[one.Name] = "unknown"
		default:
			states[one.Name] = "running"
		}
	}
	return states
}

// awaitListing fails at once if an instance that is to end up running or unlisted is called missing on the way there.
func (in *instance) awaitListing(want listing, neverMissing ...*instance) {
	in.t.Helper()
	eventually(in.t, func() error {
		got := in.listing()
		for _, other := range neverMissing {
			if got[other.name()] == "missing" {
				in.t.Fatalf("%s is called missing: %v", other.name(), got)
			}
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("listed: %v, want %v", got, want)
		}
		return nil
	})
}

func TestTheDeadAreReplacedOrDismissedOnEveryInstanceAndComeBack(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	server, db := redistest.Start(t, userArgs(common)...), newDatabase()
	cfg := l2.Config{URL: asUser(server.URL())}
	a, b, dead := join(t, db, cfg), join(t, db, cfg), joinByProxy(t, db, server, l2.Config{})
	a.awaitListing(listing{b.name(): "running", dead.name(): "running"})
	wantError(t, a.Group().DismissInstance(ctx, dead.name()), tiered.ErrNotSilent)
	wantError(t, a.Group().DismissInstance(ctx, a.name()), tiered.ErrNotSilent)
	wantError(t, a.Group().DismissInstance(ctx, "nobody"), tiered.ErrNoInstance)
	dead.disconnect()
	a.awaitListing(listing{b.name(): "running", dead.name(): "missing"})

	next := join(t, db, cfg)
	a.awaitListing(listing{b.name(): "running", next.name(): "running", dead.name(): "replaced by " + next.name()})
	must(t, next.Group().Close())
	a.awaitListing(listing{b.name(): "running", dead.name(): "missing"})

	must(t, a.Group().DismissInstance(ctx, dead.name()))
	if state, listed := a.listing()[dead.name()]; listed {
		t.Errorf("straight after its dismissal it is %s", state)
	}
	b.awaitListing(listing{a.name(): "running"})
	dead.link.Accept()
	b.awaitListing(listing{a.name(): "running", dead.name(): "running"})
	if refusals := a.redis().Refusals + b.redis().Refusals; refusals > 0 {
		t.Errorf("the ACL refused %d requests", refusals)
	}
}

// Nobody asks for the list until Redis has come back.
func TestAnEmptyRedisForgetsNoSilenceAndNoClosing(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, closing := join(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	long, lately := joinByProxy(t, db, server, l2.Config{}), joinByProxy(t, db, server, l2.Config{})
	long.link.Stall()
	// It lapses from the roster as it would after half a minute, so that only its departure names it.
	redistest.Eventually(t, "its departure", func() bool { return server.Client().HExists(ctx, departuresKey, long.name()).Val() })
	must(t, server.Client().HDel(ctx, rosterKey, long.name()).Err())
	must(t, closing.Group().Close())
	goIdle()

	lately.link.Stall()
	server.Restart()
	want := listing{long.name(): "missing", lately.name(): "missing"}
	redistest.Eventually(t, "the departures", func() bool { return server.Client().HLen(ctx, departuresKey).Val() == 3 })
	a.awaitListing(want, closing)
}

func TestAnOutageLeavesTheOthersUnknownAndNoneMissing(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	a, slow := join(t, db, l2.Config{URL: server.URL()}), joinByProxy(t, db, server, l2.Config{})
	closing := join(t, db, l2.Config{URL: server.URL()})
	goIdle()
	rdb := server.Backup() // in which the one that closes is still running
	must(t, closing.Group().Close())
	goIdle()

	server.Kill()
	slow.link.Refuse()
	a.awaitDown()
	a.awaitListing(listing{slow.name(): "unknown"})
	if err := a.Group().DismissInstance(ctx, slow.name()); err == nil || errors.Is(err, tiered.ErrNotSilent) {
		t.Errorf("a dismissal without Redis returned %v", err)
	}
	time.Sleep(7 * time.Second) // every report is now old enough for silence

	server.Restore(rdb)
	eventually(t, func() error { _, err := a.Group().Fleet(context.Background()); return err })
	a.awaitListing(listing{slow.name(): "unknown"}, slow, closing)
	slow.link.Accept()
	a.awaitListing(listing{slow.name(): "running"}, slow, closing)
}
