package fleettest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// departure is how the fleet's last instance leaves it, in a round's last episode. To the others, an instance
// whose links are closed for good is one that was killed: whatever it does afterwards reaches nobody.
type departure int

const (
	stays departure = iota
	// These two come just before Redis loses writes.
	closes
	dies
	// diesInWrite is between a commit and the end of its Write, and diesInOutage with a write in its outbox.
	diesInWrite
	diesInOutage
	// isCutOff goes on serving.
	isCutOff
	// allStop closes every instance, restores Redis from a backup, and starts new ones.
	allStop
)

const (
	departed = fleetSize - 1
	// orphanKey is written only by a departure, so that no other write can make up for that one.
	orphanKey = keyCount - 1
)

func (s *faultyServer) prepareDeparture() (fault func()) {
	in := s.fleet[departed]
	switch s.departure {
	case diesInWrite:
		return func() {
			must(s.t, in.Group().Write(ctx, func(announcing context.Context) error {
				err := in.Delete(announcing, orphanKey)
				eventually(s.t, func() error { // a busy machine can make the first try time out
					return s.Client().HGet(ctx, "tiercache:#{tiercache}:announced1:"+in.Group().Instance(), fmt.Sprint("k rows ", orphanKey)).Err()
				})
				s.db.commit(orphanKey, true)
				s.kill("between a commit and its invalidation")
				return err
			}))
		}
	case diesInOutage:
		return func() {
			eventually(s.t, func() error { return in.Group().LiftLevel(ctx) }) // so that it is known to be running
			_ = s.Client().ShutdownSave(ctx).Err()                             // the reply is the connection's end
			wantError(s.t, in.overwrite(orphanKey), tiered.ErrPending)
			s.kill("during an outage")
			s.Restart()
		}
	case isCutOff:
		return func() { s.kill("or so it seems") }
	case allStop:
		s.backUp()
		return func() {}
	}
	from := s.backUp()
	return func() {
		time.Sleep(episodeLength) // it has writes to lose by then
		if s.departure == closes {
			_ = in.Group().Close()        // dismiss makes up for what it could not send
			time.Sleep(3 * episodeLength) // so that the others mostly know, and do not wait for it
		}
		s.kill("before Redis loses writes")
		s.restore(from)
	}
}

func (r *round) kill(when string) {
	r.history.noteFault("instance %d is gone, %s", departed, when)
	for _, link := range r.links[departed] {
		link.Close()
	}
}

func (r *round) closedOnPurpose(i int, err error) bool {
	return i == departed && r.departure == closes && errors.Is(err, tiered.ErrClosed)
}

// dismiss follows a departure, once the traffic has stopped.
func (s *faultyServer) dismiss() {
	switch s.departure {
	case allStop:
		s.restartFleet()
		return
	case isCutOff:
		s.awaitCheck(s.fleet[departed])
	}
	// What an instance writes while it alone is cut off is lost with it. Its other writes are the fleet's to look after.
	s.fleet = s.fleet[:departed]
	for _, e := range s.history.events {
		if e.write && e.instance == departed && (e.err != nil || e.what == "Write") && s.departure != diesInOutage {
			eventually(s.t, func() error { return s.fleet[0].Delete(ctx, e.Key) })
		}
	}
}

// restartFleet restores a backup from while no instance ran, and then one from while the fleet did.
func (s *faultyServer) restartFleet() {
	stop := func() {
		for _, in := range s.fleet {
			must(s.t, in.Group().Close())
		}
	}
	start := func() {
		s.fleet = []*instance{s.join(l2.Config{URL: s.URL()})}
		s.awaitAgreement(s.fleet...)
	}
	writeAndRestore := func(rdb []byte) {
		eventually(s.t, func() error { return s.fleet[0].overwrite(orphanKey) })
		s.awaitAgreement(s.fleet...)
		stop()
		s.Restore(rdb)
		start()
	}
	stop()
	rdb := s.Backup()
	start()
	writeAndRestore(rdb)
	writeAndRestore(s.backups[len(s.backups)-1].rdb)
}

// awaitCheck has an instance that hears nothing come to the new row by itself, at each level, and never give the old one without Lag.
func (r *round) awaitCheck(in *instance) {
	eventually(r.t, func() error { return r.fleet[0].overwrite(orphanKey) })
	written, levels := time.Now(), r.levelsOf(in)
	for i := range levels {
		eventually(r.t, func() error {
			asked := time.Now()
			got, _ := levels[len(levels)-1-i].Lookup(ctx, orphanKey)
			if got.Value.Version == r.db.version(orphanKey) {
				return nil
			}
			if unheard := asked.Sub(written); unheard > wire.LagThreshold && got.Lag < unheard {
				r.t.Fatalf("%v after the write, the instance that is cut off gives %+v", unheard, got)
			}
			return fmt.Errorf("the instance that is cut off gives %+v", got)
		})
	}
}
