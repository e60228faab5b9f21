package l2

import (
	"embed"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

//go:embed lua
var luaFiles embed.FS

// Every script may run twice, or late: go-redis repeats a command whose reply was lost.
var (
	appendScript = newScript("audit", "tags", "disputes", "append")
	syncScript   = newScript("audit", "disputes", "declare", "sync")
)

func newScript(parts ...string) *transport.Script {
	return transport.NewScript(transport.Lua(luaFiles, parts...))
}
