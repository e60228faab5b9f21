package l2

import (
	"context"
	"embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// Every script may run twice, or late: go-redis repeats a command whose reply was lost.
var (
	acquireScript    = newScript("record", "acquire")
	renewScript      = newScript("record", "renew")
	releaseScript    = newScript("record", "release")
	fillScript       = newScript("record", "fill")
	invalidateScript = newScript("record", "invalidate")
	appendScript     = newScript("audit", "append")
	syncScript       = newScript("audit", "sync")
	lockScript       = newScript("lock")
	hotScript        = newScript("hot")
	shedScript       = newScript("shed")
)

// The first letter of an entry script's reply.
const (
	replyBusy     = 'b'
	replyEntry    = 'e'
	replyLease    = 'l'
	replyOutdated = 'o'
	replyStored   = 's'
)

type script struct{ source, sha string }

func newScript(parts ...string) *script {
	var source strings.Builder
	for _, part := range parts {
		text, err := luaFiles.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return &script{source.String(), redis.NewScript(source.String()).Hash()}
}

// command is a Redis command and, for a script, the means to send it again in full.
type command struct {
	*redis.Cmd
	script *script
}

func plain(args ...any) command { return command{Cmd: redis.NewCmd(context.Background(), args...)} }

func (s *script) on(keys []string, args ...any) command {
	full := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.sha, len(keys))
	for _, key := range keys {
		full = append(full, key)
	}
	return command{redis.NewCmd(context.Background(), append(full, args...)...), s}
}

func (c command) inFull() command {
	return plain(append([]any{"eval", c.script.source}, c.Args()[2:]...)...)
}

// verdict splits an entry script's reply into its first letter and the rest.
func (c command) verdict() (letter byte, rest string, err error) {
	text, err := c.Text()
	if err != nil || text == "" {
		return 0, "", err
	}
	return text[0], text[1:], nil
}
