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
	acquireScript     = newScript("record", "acquire")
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
	return command{plain(append([]any{"eval", c.script.source}, c.Args()[2:]...)...).Cmd, c.script}
}

// key returns the key that decides where the command goes.
func (c command) key() string {
	at := 1
	if c.script != nil {
		at = 3
	}
	if args := c.Args(); at < len(args) {
		key, _ := args[at].(string)
		return key
	}
	return ""
}

// size is about the bytes of the request.
func (c command) size() (bytes int) {
	for _, arg := range c.Args() {
		switch arg := arg.(type) {
		case string:
			bytes += len(arg)
		case []byte:
			bytes += len(arg)
		}
	}
	return bytes
}

// mayOnlyRead reports whether a replica could answer the command with something to be served.
func (c command) mayOnlyRead() bool {
	return c.script == acquireScript || c.script == nil && c.Args()[0] != "del"
}

func (c command) reset() {
	c.SetVal(nil)
	c.SetErr(nil)
}

// verdict splits an entry script's reply into its first letter and the rest.
func (c command) verdict() (letter byte, rest string, err error) {
	text, err := c.Text()
	if err != nil || text == "" {
		return 0, "", err
	}
	return text[0], text[1:], nil
}
