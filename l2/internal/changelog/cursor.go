package changelog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// maxExchanges bounds one heartbeat, in which each step of a recovery is followed by another look.
const maxExchanges = 8

// askForServer takes the place of the server's id until a script has failed to find that. Such a script then returns
// it at once, because a heartbeat that went on without the id would overwrite the signs of what preceded a restart.
const askForServer = "?"

var errClosing = errors.New("the group is closing")

// Cursor is how far this instance has read. Only a step of [Log.Do] has it, and the hooks that such a step calls.
type Cursor struct {
	Tail

	log       *Log
	position  Position  // of the tail's last record; zero before the first contact
	trimmed   bool      // the last heartbeat found that record trimmed from the log
	writtenAt time.Time // when a write or a Clear was last read
	identity  transport.Identity
	gapLog    rate.Sometimes

	heartbeatAt time.Time // of the last one; zero when a full one is due at once
	fullAt      time.Time // of the last full one
	foundAtEnd  time.Time // when one last found that the log had nothing after the cursor
	adopted     *State    // what the last one found; nil unless that was adopted
	routine     bool      // the one under way is the reader's, and has no other cause than the time
}

// snapshot is the cursor as it is seen outside a step.
type snapshot struct {
	Tail
	position Position
}

// Position returns the position of the last record that has been applied.
func (l *Log) Position() Position { return l.snapshot.Load().position }

// Do runs step with the cursor, which nobody else has meanwhile. A step that called Do would deadlock. Steps run on
// their callers' goroutines, because a hand-over to a goroutine of the cursor's own would delay each write that is heard.
func (l *Log) Do(step func(*Cursor) error) error {
	l.stepping.Lock()
	defer l.stepping.Unlock()
	return step(&l.cursor)
}

// Heartbeat makes one now, whether or not the log's shard is in use.
func (l *Log) Heartbeat() error { return l.Do((*Cursor).heartbeat) }

func (c *Cursor) heartbeat() error {
	for range maxExchanges {
		settled, err := c.log.hooks.Heartbeat(c)
		if c.routine = false; settled && err == nil {
			c.log.unchecked.Store(false)
			c.log.progress.Notify()
		}
		if settled || err != nil {
			return err
		}
	}
	return ErrUnsettled
}

// routineHeartbeat makes one that may be short, unless something has asked for a full one.
func (c *Cursor) routineHeartbeat() error {
	c.routine = !c.heartbeatAt.IsZero()
	return c.heartbeat()
}

func (c *Cursor) heartbeatDue() time.Time {
	if time.Since(c.writtenAt) < idleAfter || !c.log.settled() {
		return c.heartbeatAt.Add(heartbeatEvery)
	}
	return c.heartbeatAt.Add(idleHeartbeatEvery)
}

// HeartbeatSoon has a full heartbeat follow the next read.
func (c *Cursor) HeartbeatSoon() { c.heartbeatAt = time.Time{} }

// advance moves the cursor over the records that were read after from. Unless they are sure to follow on it, or if there
// are none, a heartbeat comes first: that finds out whether Redis has lost writes, or the log has only been trimmed.
func (c *Cursor) advance(from Position, records []Record, effects []func(), follows bool) (caughtUp bool, err error) {
	if !follows && c.position.Digest == from.Digest {
		if len(records) > 0 {
			c.HeartbeatSoon()
		}
		err = c.routineHeartbeat()
	}
	switch {
	case err != nil || c.position.Digest != from.Digest: // a heartbeat has moved the cursor, so read again
		return false, err
	case follows:
	case len(records) == 0 || !c.trimmed:
		return len(records) == 0 && !c.trimmed, nil
	default:
		c.Miss(records[0].ID)
		c.Restart(false)
	}
	for i, r := range records {
		if c.apply(r); effects[i] != nil {
			effects[i]()
		}
		c.add(r)
	}
	if slices.ContainsFunc(records, func(r Record) bool { return r.Kind == Write || r.Kind == Clear }) {
		c.writtenAt = time.Now()
	}
	c.log.hooks.Applied(records, len(records) < ReadBatch)
	if c.Publish(c.position.Server); !time.Now().Before(c.heartbeatDue()) {
		err = c.routineHeartbeat()
	}
	return err == nil && len(records) < ReadBatch, err
}

func (c *Cursor) apply(r Record) {
	switch r.Kind {
	case Write:
		if c.log.raiseTop(r.Generation); r.Writer() != c.log.Instance {
			c.log.received.Add(1)
		}
	case Clear:
		c.log.adoptClear(r.Cache(), r.Generation)
	case RecoveryStep:
		c.log.unchecked.Store(true)
		c.HeartbeatSoon()
	case Joining, Switching:
		c.HeartbeatSoon()
	case Unknown:
		c.Miss(r.ID)
	}
}

// Miss notes a gap in what has been read, which ends at the given record.
func (c *Cursor) Miss(upTo ID) {
	c.log.hooks.Missed()
	c.missedUpTo = upTo
	c.HeartbeatSoon()
	c.log.gaps.Add(1)
	c.gapLog.Do(func() {
		c.log.t.Logger.Warn("The invalidation log has a gap; L1 entries will be checked again before use")
	})
}

// Publish makes the tail's last record the cursor, on the given server, and takes a snapshot.
func (c *Cursor) Publish(server string) { c.moveTo(c.Last().At(c.log.Epoch(), server)) }

// Reset forgets the position, so that the next heartbeat begins again at the log's end.
func (c *Cursor) Reset() { c.moveTo(Position{}) }

func (c *Cursor) moveTo(p Position) {
	c.position = p
	c.log.snapshot.Store(&snapshot{c.Tail, p})
	c.log.progress.Notify()
}

// Verdict is what a heartbeat finds of a position.
type Verdict byte

// The verdicts of lua/prelude.lua.
const (
	Kept Verdict = 'k'
	Gone Verdict = 'g' // without harm: the log was trimmed, or a later epoch has made all that came before it void
	Lost Verdict = 'l'
)

// State is what a heartbeat finds in Redis.
type State struct {
	AskedAt time.Time
	Millis  uint64 // Redis's clock
	// Rewound is the last epoch that began because Redis went back in time.
	Epoch, Rewound uint64
	Server         string
	// The verdicts on the cursor, on our last append, and on the further position that was given to Exchange.
	Cursor, LastAppend, Further Verdict
	Tip                         Record            // the log's last
	Fields                      map[string]string // all of the key "state"
	// Extra is what the other parts' Lua has left in the variable of that name.
	Extra string

	appends uint64 // how many this instance had made by then
	// A short heartbeat has no Extra. It gives the digest of Fields. If those were unchanged, Tip is that of the heartbeat before.
	short, unchanged bool
	digest           string
}

// HeartbeatScript returns the script for [Cursor.Exchange], with the Lua of other parts in its middle.
func HeartbeatScript(others string) *transport.Script {
	return Script(strings.Replace(transport.Lua(lua, "heartbeat"), "-- OTHER PARTS", others, 1))
}

// Positions returns those that Redis must still have: the cursor, our last append, and a further one.
func (c *Cursor) Positions(further Position) []Position {
	return []Position{c.position, c.log.unread.last().end, further}
}

// Exchange runs a [HeartbeatScript], which checks our positions and the further one, and returns what it found.
// keys and args are for the other parts' Lua, which gets them from KEYS[6] and ARGV[FIRST_ARG + 1] on.
func (c *Cursor) Exchange(script *transport.Script, further Position, keys []string, args []any) (*State, error) {
	const headFields = 8
	l, askedAt := c.log, time.Now()
	if c.adopted = nil; l.stopped.Load() {
		return nil, errClosing
	}
	server, err := c.identity.Ask(l.t, l.keys[0])
	if err != nil {
		return nil, err
	}
	if !c.identity.Needed {
		server = askForServer
	}
	last := l.unread.last()
	expected := Expected{server, []Position{c.position, last.end, further}}
	reply, err := l.t.RunOne(l.Command(script, expected, keys, append([]any{*l.tokens.secret.Load()}, args...)...)).StringSlice()
	switch {
	case err != nil:
		return nil, err
	case len(reply) == 1 && reply[0] == askForServer:
		c.identity.Needed = true
		return c.Exchange(script, further, keys, args)
	case len(reply) < headFields || len(reply[3]) != len(expected.Positions):
		return nil, fmt.Errorf("the heartbeat's script returned %q", reply)
	}
	return &State{
		AskedAt: askedAt, Epoch: transport.Number(reply[0]), Rewound: transport.Number(reply[1]), Server: reply[2],
		Cursor: Verdict(reply[3][0]), LastAppend: Verdict(reply[3][1]), Further: Verdict(reply[3][2]), appends: last.number,
		Tip: Parse(reply[4], reply[5]), Millis: transport.Number(reply[6]), Extra: reply[7], Fields: fieldsOf(reply[headFields:]),
	}, nil
}

func fieldsOf(pairs []string) map[string]string {
	fields := make(map[string]string, len(pairs)/2)
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		fields[pairs[0]] = pairs[1]
	}
	return fields
}

// Adopt brings the generations and the cursor up to date with a Redis that has lost nothing of ours.
func (c *Cursor) Adopt(s *State) {
	l := c.log
	l.raiseTop(transport.Number(s.Fields["top"]))
	for field, value := range s.Fields {
		if cache, ok := strings.CutPrefix(field, "cleared:"); ok {
			l.adoptClear(cache, transport.Number(value))
		} else if field == secretField {
			l.tokens.secret.Store(&value)
		}
	}
	// After a trim, the next read shows whether there is a gap, and applies what is left.
	c.trimmed = s.Cursor == Gone && c.position.Epoch == s.Epoch && c.position.ID.Before(s.Tip.ID)
	switch c.heartbeatAt = s.AskedAt; {
	case c.position.ID == ID{}:
		if l.hooks.Missed(); l.serving.Load() { // for whatever was cached before the first contact
			c.missedUpTo = s.Tip.ID
		}
		c.Restart(len(c.Records) == 0, s.Tip)
	case s.Cursor == Gone && !c.trimmed:
		c.Miss(s.Tip.ID)
		c.Restart(false, s.Tip)
	}
	if !s.unchanged && s.Tip.ID == c.position.ID && s.Cursor == Kept {
		c.foundAtEnd = s.AskedAt
	}
	if c.adopted = s; !s.short {
		c.fullAt = s.AskedAt
	}
	c.Publish(s.Server)
	l.server.Store(&s.Server)
	l.unread.drop(s.appends, func(end ID) bool { return s.LastAppend == Gone || !c.position.ID.Before(end) })
}

// UnreadAppends returns our records that come after the tail's, and whether memory has sufficed for all of them.
// Those whose reply has come since s was found count only with evenLater.
func (c *Cursor) UnreadAppends(s *State, evenLater bool) (records []Record, complete bool) {
	return c.log.unread.beyond(&c.Tail, func(number uint64) bool { return evenLater || number <= s.appends })
}

// ForgetAppends stops checking for the appends that we had made when s was found. Call it once a replay or an epoch covers their loss.
func (c *Cursor) ForgetAppends(s *State) { c.log.unread.drop(s.appends, func(ID) bool { return true }) }
