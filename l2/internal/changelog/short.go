package changelog

import (
	"strings"
	"time"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// FullHeartbeatEvery is for how long short heartbeats may stand in for a full one.
const FullHeartbeatEvery = 10 * time.Second

// ShortHeartbeatScript returns the script for [Cursor.ShortExchange], with the Lua of other parts in its middle.
func ShortHeartbeatScript(others string) *transport.Script {
	return transport.NewScript(transport.Lua(lua, "records") + strings.Replace(transport.Lua(lua, "short_heartbeat"), "-- OTHER PARTS", others, 1))
}

// ShortExchange is [Cursor.Exchange] for an instance that has nothing to tell Redis, at a quarter of the commands. It checks our
// positions and fetches the state, but mends nothing. It returns no state if the heartbeat has to be a full one.
// args are for the other parts' Lua, which gets them from ARGV[FIRST_ARG + 1] on.
//
// It goes on the reader's connection, which as a rule ends with its server, since not every Redis says which server it is.
func (c *Cursor) ShortExchange(script *transport.Script, args ...any) (*State, error) {
	const headFields = 4
	l, askedAt, last := c.log, time.Now(), c.adopted
	if !c.routine || last == nil || c.trimmed || askedAt.Sub(c.fullAt) >= FullHeartbeatEvery || !l.settled() || l.stopped.Load() {
		return nil, nil
	}
	if server, err := c.identity.Ask(l.t, l.keys[0]); err != nil || server != "" && server != last.Server {
		return nil, err
	}
	appended := l.unread.last()
	command := l.Command(script, Expected{last.Server, []Position{c.position, appended.end}}, nil, append([]any{last.digest}, args...)...)
	if err := l.t.WriteOnWatch(command); err != nil {
		return nil, err
	}
	reply, _ := command.StringSlice()
	s := *last
	switch {
	case len(reply) >= headFields:
		s.digest, s.Tip, s.Fields = reply[1], Parse(reply[2], reply[3]), fieldsOf(reply[headFields:])
	case len(reply) != 1:
		return nil, nil
	}
	s.AskedAt, s.Millis, s.appends = askedAt, transport.Number(reply[0]), appended.number
	s.Cursor, s.LastAppend, s.Further, s.Extra, s.short, s.unchanged = Kept, Kept, Kept, "", true, len(reply) == 1
	return &s, nil
}
