package l2

import (
	"context"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// memberLife is how long an instance that has gone silent keeps its share of the budget.
	memberLife = 30 * time.Second
	// settleFor is how long the fleet must look smaller before that is believed.
	// After an outage, instances come back one by one.
	settleFor = 5 * time.Second
	// switchField starts a switch's name in the shared state, and names the format's version.
	switchField = "switch1"
)

// census counts the fleet, erring on the high side.
type census struct {
	count  int
	seenAt time.Time // when count was last confirmed; zero after an outage
}

func (c *census) interrupt() { c.seenAt = time.Time{} }

func (c *census) observe(count int) int {
	switch {
	case count >= c.count || !c.seenAt.IsZero() && time.Since(c.seenAt) > settleFor:
		c.count, c.seenAt = count, time.Now()
	case c.seenAt.IsZero():
		c.seenAt = time.Now()
	}
	return c.count
}

// heartbeat checks Redis's history against ours and exchanges the shared state. Only the follower calls it.
func (s *Store) heartbeat() error {
	f := &s.follower
	began, own := time.Now(), s.history.ownAnchor()
	if f.leaving.Load() {
		<-s.life.Done()
		return s.life.Err()
	}
	beat := s.syncCommand(f.start.id, f.cursor, f.start, f.last, own)
	_ = s.run(beat)
	reply, err := s.adoptSync(beat)
	if err != nil {
		return err
	}
	if reply.id != "" {
		if f.cursor == "" {
			s.listener.Missed() // whatever was cached before the first contact
		} else {
			s.missed()
		}
		// If entries are left behind the cursor, the first of them is yet to be read.
		if f.cursor == "" || idBefore(reply.id, f.cursor) {
			f.cursor = reply.id
		}
		f.last.id = reply.id
	}
	f.last.epoch = reply.epoch
	f.start, f.heartbeatAt = f.last, began
	s.history.verified(reply.server, began, own, f.cursor)
	s.listener.Counted(f.census.observe(int(reply.number)))
	return nil
}

// ShareSwitches waits for Redis to have the board's switches. After an error, a later heartbeat takes them there.
func (s *Store) ShareSwitches(ctx context.Context) error {
	share := s.syncCommand("", "")
	if err := s.do(ctx, new(wire.Budget), share); err != nil {
		return err
	}
	_, err := s.adoptSync(share)
	return err
}

func (s *Store) syncCommand(start, cursor string, anchors ...anchor) command {
	args := append(s.history.auditArgs(s.cfg.LogLength, anchors...), s.instance, millis(memberLife), start, cursor)
	for name, sw := range s.board.All() {
		args = append(args, switchField+":"+name, sw.Encode())
	}
	return syncScript.on(s.controlKeys, args...)
}

// adoptSync takes over the generations and switches that lua/sync.lua returned.
func (s *Store) adoptSync(c command) (auditReply, error) {
	reply, err := s.adoptAudit(c)
	if err != nil {
		return reply, err
	}
	switched := false
	for i := 0; i+1 < len(reply.state); i += 2 {
		kind, name, _ := strings.Cut(reply.state[i], ":")
		switch value := reply.state[i+1]; kind {
		case "cleared":
			s.adoptClear(name, number(value))
		case switchField:
			switched = s.board.Merge(name, value) || switched
		}
	}
	if switched {
		s.listener.Switched()
	}
	return reply, nil
}
