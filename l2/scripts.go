package l2

import (
	"embed"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

//go:embed lua
var luaFiles embed.FS

// Every script may run twice, or late: go-redis repeats a command whose reply was lost.
var (
	acquireScript     = transport.NewReadScript(transport.Lua(luaFiles, "record", "acquire"))
	renewScript       = newScript("record", "renew")
	releaseScript     = newScript("record", "release")
	fillScript        = newScript("record", "fill")
	acquireManyScript = newScript("record", "acquire_many")
	fillManyScript    = newScript("record", "fill_many")
	invalidateScript  = newScript("record", "invalidate")
	appendScript      = newScript("audit", "tags", "disputes", "append")
	syncScript        = newScript("audit", "disputes", "declare", "sync")
	lockScript        = newScript("lock")
	hotScript         = newScript("hot")
	shedScript        = newScript("shed")
	sweepScript       = newScript("record", "sweep")
)

// The first letter of an entry script's reply.
const (
	replyBusy     = 'b'
	replyCorrupt  = 'c'
	replyEntry    = 'e'
	replyLease    = 'l'
	replyOutdated = 'o'
	replyStored   = 's'
)

func newScript(parts ...string) *transport.Script {
	return transport.NewScript(transport.Lua(luaFiles, parts...))
}

// verdictOf splits an entry script's reply into its first letter and the rest.
func verdictOf(c transport.Command) (letter byte, rest string, err error) {
	text, err := c.Text()
	if err != nil || text == "" {
		return 0, "", err
	}
	return text[0], text[1:], nil
}
