package l2

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// switchField starts a switch's name in the shared state, and names the format's version.
	switchField = "switch1"
	// maxExchanges bounds one heartbeat, in which each step of a recovery is followed by another look.
	maxExchanges = 8
)

var (
	leaveScript = newScript("audit", "leave")

	errLeaving   = errors.New("the group is closing")
	errUnsettled = errors.New("redis's history keeps changing")
)

// survey is what a heartbeat finds in Redis.
type survey struct {
	epoch, rewound uint64
	cause          cause
	server         string
	// The standings of the cursor, of the last append and of our part in a recovery.
	cursor, own, joined byte
	ownSequence         uint64 // of that append
	tip                 logEntry
	millis              uint64
	count               int
	names               []string // nil if the roster is as known
	state               map[string]string
	recovery            recoveryRecord
}

// heartbeat checks Redis's history against ours, acts on what it finds, and exchanges the shared state.
func (s *Store) heartbeat() error {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	return s.heartbeatLocked()
}

func (s *Store) heartbeatLocked() error {
	for range maxExchanges {
		if settled, err := s.exchange(); settled || err != nil {
			return err
		}
	}
	return errUnsettled
}

func (s *Store) exchange() (settled bool, err error) {
	f := &s.follower
	began := time.Now()
	found, err := s.survey()
	if err != nil {
		return false, err
	}
	if found.server == "" && !f.identity.Needed {
		f.identity.Needed = true
		return false, nil
	}
	if s.showsLoss(found) {
		return false, s.joinRecovery(found)
	}

	s.adoptEpoch(found.epoch, found.rewound, found.cause)
	s.adoptState(found.state)
	s.adoptPlace(found)
	s.adoptTags(found)
	s.leaveDeposed(found, f.heartbeatTip)
	s.listener.Counted(f.census.observe(found.count))
	f.heartbeatAt, f.heartbeatTip = began, found.tip.id
	if settled, err = s.followRecovery(found); !s.recovering() {
		f.verifiedAt, f.verifiedMillis = began, found.millis
	}
	f.unsure.Store(false)
	f.wakeWaiters()
	return settled, err
}

func (s *Store) survey() (*survey, error) {
	f := &s.follower
	if f.leaving.Load() {
		return nil, errLeaving
	}
	server, err := f.identity.Ask(s.t, s.controlKeys[0])
	if err != nil {
		return nil, err
	}
	own := s.history.unread.last()
	args := append(s.auditArgs(server, f.position(), own.checkpoint, s.recovery.joined), transport.Millis(memberLife), f.roster.knownCount())
	caches := s.catalog.descriptions(isInvalidator(s.instance))
	args = append(append(args, *s.history.secret.Load(), transport.Millis(disputeLife), len(caches)), caches...)
	for name, sw := range s.board.All() {
		args = append(args, switchField+":"+name, sw.Encode())
	}
	exchange := syncScript.On(append(slices.Clip(s.controlKeys), s.controlKey("left1:"+s.instance), s.catalogKey), args...)
	_ = s.t.Run(exchange)
	fields, err := exchange.StringSlice()
	if err != nil {
		return nil, err
	}
	if len(fields) < 9 || len(fields[3]) != 3 {
		return nil, fmt.Errorf("the heartbeat's script returned %q", fields)
	}
	found := &survey{
		epoch: transport.Number(fields[0]), rewound: transport.Number(fields[1]), server: fields[2],
		cursor: fields[3][0], own: fields[3][1], joined: fields[3][2], ownSequence: own.sequence,
		tip: logEntry{id: fields[4], message: fields[5]}, millis: transport.Number(fields[6]), count: int(transport.Number(fields[7])),
		state: map[string]string{},
	}
	if fields[8] != "" {
		found.names = strings.Fields(fields[8])
	}
	for state := fields[9:]; len(state) >= 2; state = state[2:] {
		found.state[state[0]] = state[1]
	}
	found.cause = causeOf(found.state["cause1"])
	found.recovery = parseRecovery(found.epoch, found.state["recovery1"], s.instance)
	return found, nil
}

func (s *Store) runOnLog(script *transport.Script, args ...any) ([]string, error) {
	c := script.On(s.controlKeys, args...)
	_ = s.t.Run(c)
	return c.StringSlice()
}

// adoptState takes over the generations and the switches.
func (s *Store) adoptState(state map[string]string) {
	switched := false
	for field, value := range state {
		switch kind, name, _ := strings.Cut(field, ":"); kind {
		case "cleared":
			s.adoptClear(name, transport.Number(value))
		case secretField:
			s.history.secret.Store(&value)
		case switchField:
			switched = s.board.Merge(name, value) || switched
		}
	}
	if switched {
		s.listener.Switched()
	}
}

// adoptPlace brings the cursor and the roster up to date with a Redis that has lost nothing of ours.
func (s *Store) adoptPlace(found *survey) {
	f := &s.follower
	cursor := f.position()
	// After a trim, the next read shows whether there is a gap, and applies what is left.
	f.trimmed = found.cursor == gone && cursor.epoch == found.epoch && idBefore(cursor.id, found.tip.id)
	switch {
	case cursor.id == "":
		s.listener.Missed() // whatever was cached before the first contact
		if f.serving.Load() {
			f.journal.miss(found.tip.id)
		}
		f.journal.restart(f.verifiedAt.IsZero(), found.tip)
	case found.cursor == gone && !f.trimmed:
		s.missed(found.tip.id)
		f.journal.restart(false, found.tip)
	}
	s.moved(found.server)
	s.history.setServer(found.server)
	if found.own == gone {
		s.history.unread.drop(found.ownSequence, "")
	} else {
		s.history.unread.drop(found.ownSequence, f.position().id)
	}
	if found.names != nil {
		f.roster.adopt(found.names, found.count, found.tip.id)
	}
	f.fleet.Store(&fleetView{members: f.roster.replaying(), heard: found.state[heardField]})
}

// ShareSwitches waits for Redis to have the board's switches. After an error, a later heartbeat takes them there.
func (s *Store) ShareSwitches(ctx context.Context) error { return s.submit(ctx, heartbeatRequest()) }

// leave counts this instance out, so that no recovery waits for it.
func (s *Store) leave(ctx context.Context) {
	_ = s.submit(ctx, heartbeatRequest()) // what only we know Redis to have lost must not leave with us
	if s.recovering() {
		s.flush(true)
	}
	s.follower.leaving.Store(true)
	_ = s.t.Do(ctx, leaveScript.On(append(slices.Clip(s.controlKeys), s.controlKey("left1:"+s.instance)), append(s.auditArgs(""), transport.Millis(keepSilent))...)).First()
}
