package l2

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// An invalidator is an instance without caches. It is on the roster, so that a recovery
// waits for its writes, but is no member, so that it takes no part of the budget.
const (
	// invalidatorMark starts an invalidator's name, here and in lua/audit.lua. No member's has it.
	invalidatorMark = "+"
	// heardField of the shared state holds the furthest that a member has read in the log.
	heardField = "heard1"
	// anyShape is a shape that no cache has, and that admits every text.
	anyShape = "any"

	// answerWait is how long members get to answer an invalidator's joining, and contactWait how long Redis does.
	answerWait, contactWait = time.Second, 2 * time.Second
	answerPoll              = 10 * time.Millisecond
)

var declaredScript = newScript("audit", "disputes", "declared")

func isInvalidator(instance string) bool { return strings.HasPrefix(instance, invalidatorMark) }

// OpenInvalidator is [OpenAs] for a program that only writes. Call [Store.AwaitWitness] before the first write.
func OpenInvalidator(cfg Config, logger *slog.Logger) (*Store, error) {
	return OpenAs(invalidatorMark+rand.Text()[:nameLength-len(invalidatorMark)], cfg, logger, deaf{}, wire.NewBoard())
}

// AwaitWitness waits, briefly, for Redis and then for a member to hear that this instance has joined. If Redis
// lost both its joining and its writes unheard, and it were gone by then, a replay would pass for complete without them.
func (s *Store) AwaitWitness(ctx context.Context) error {
	for start := time.Now(); !s.t.Up(); {
		if time.Since(start) >= contactWait || !wait.Sleep(ctx, answerPoll) {
			return s.unreachable(ctx)
		}
	}
	joined := s.follower.position().id
	for start := time.Now(); ; {
		if err := s.submit(ctx, heartbeatRequest()); err != nil {
			return err
		}
		if fleet := s.follower.fleet.Load(); fleet.members == 0 || !idBefore(fleet.heard, joined) {
			return nil
		}
		if time.Since(start) >= answerWait {
			s.logger.Warn("No instance has heard of this invalidator; if Redis loses its writes before one does, nobody will replay them")
			return nil
		}
		if !wait.Sleep(ctx, answerPoll) {
			return ctx.Err()
		}
	}
}

func (s *Store) unreachable(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if cause := s.t.Health().LastError; cause != "" {
		return fmt.Errorf("%w: %s", transport.ErrDown, cause)
	}
	return transport.ErrDown
}

// Declared returns a cache's part of Redis and the shape of its keys, or wire.ErrUnknownCache if no instance has declared it.
// The caller may go by the shape for wire.DeclarationLife.
func (s *Store) Declared(ctx context.Context, cache string) (sp *Space, keyShape string, err error) {
	for start := time.Now(); ; {
		read := declaredScript.On(append(slices.Clip(s.controlKeys), s.catalogKey), append(s.auditArgs(""), cache)...)
		if err := s.t.Do(ctx, read).First(); err != nil {
			return nil, "", err
		}
		fields, err := read.StringSlice()
		if err != nil || len(fields) != 2 {
			return nil, "", cmp.Or(err, fmt.Errorf("the catalog's script returned %q", fields))
		}
		if tombstoneMillis, keyShape, found := strings.Cut(fields[0], " "); found {
			// While the cache is disputed, any write clears it, so either side's spelling will do.
			if disputedFor := time.Duration(transport.Number(fields[1])) * time.Millisecond; disputedFor > wire.DeclarationLife+time.Second {
				keyShape = anyShape
			}
			sp = s.Space(cache, time.Duration(transport.Number(tombstoneMillis))*time.Millisecond)
			s.catalog.set(sp, keyShape)
			return sp, keyShape, nil
		}
		// An instance that has the cache may be about to say so.
		if fleet := s.follower.fleet.Load(); fleet.members == 0 || time.Since(start) >= answerWait/2 {
			return nil, "", fleet.lacks(cache)
		}
		if !wait.Sleep(ctx, 5*answerPoll) {
			return nil, "", ctx.Err()
		}
	}
}

// fleetView is what the last heartbeat found of the members.
type fleetView struct {
	members int
	heard   string
}

func (v *fleetView) lacks(cache string) error {
	which, hint := fmt.Sprintf("%.120q", cache), "check its name"
	if cache == wire.TagSpace {
		which, hint = "with tags", "set Config.Tags on the instances first"
	}
	if v.members == 0 {
		hint = "no instance is running, so check the prefix and the address too"
	}
	return fmt.Errorf("%w %s: %s", wire.ErrUnknownCache, which, hint)
}

// deaf is the listener of an instance that has no L1.
type deaf struct{}

func (deaf) Invalidated(string, string) {}
func (deaf) Cleared(string)             {}
func (deaf) Missed()                    {}
func (deaf) Lost(time.Time)             {}
func (deaf) Switched()                  {}
func (deaf) Counted(int)                {}
func (deaf) Reachable(bool)             {}
