package entries

import (
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// shedMagic starts a note and names the format's version.
	shedMagic = "ts1"
	// shedNotes bounds what a flood of shed keys leaves in Redis. Keys that share a note count more often.
	shedNotes = 1 << 18
)

var shedScript = transport.NewScript(transport.Lua(lua, "shed"))

// FirstToShed notes in Redis, for the given time, that the keys' loads were shed, and reports whether any of
// them had no note yet. Without Redis it reports true, since each instance then loads for itself.
func (c *Cache) FirstToShed(attempt *wire.Attempt, keys []string, life time.Duration) bool {
	if !c.Readable() || attempt.TimedOut {
		return true
	}
	commands := make([]transport.Command, len(keys))
	for i, key := range keys {
		digest := crc32.ChecksumIEEE([]byte(key))
		note := c.sideKey("shed") + ":" + strconv.Itoa(int(digest%shedNotes))
		commands[i] = shedScript.On([]string{note}, shedMagic+strconv.FormatUint(uint64(digest), 10), transport.Millis(life))
	}
	return c.t.Send(c.t.Life, attempt, transport.Request{Commands: commands}).First() != nil ||
		slices.ContainsFunc(commands, func(note transport.Command) bool { return note.Val() != int64(0) })
}
