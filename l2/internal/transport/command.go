package transport

import (
	"context"
	"embed"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// Lua joins the named files of a part's folder "lua".
func Lua(files embed.FS, names ...string) (source string) {
	for _, name := range names {
		text, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source += string(text)
	}
	return source
}

// Script is sent by its hash, and in full if Redis does not know it.
type Script struct{ Source, hash string }

// NewScript hashes the source.
func NewScript(source string) *Script { return &Script{source, redis.NewScript(source).Hash()} }

// On returns the command that runs the script.
func (s *Script) On(keys []string, args ...any) Command {
	full := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", s.hash, len(keys))
	for _, key := range keys {
		full = append(full, key)
	}
	return Command{redis.NewCmd(context.Background(), append(full, args...)...), s}
}

// Command is a Redis command, and later its reply.
type Command struct {
	*redis.Cmd
	script *Script // nil for a plain command
}

// Plain returns a command that is no script. Its first argument is its key.
func Plain(args ...any) Command { return Command{Cmd: redis.NewCmd(context.Background(), args...)} }

// KeyAndArgs returns the key that decides which shard gets the command, and all that follows it.
func (c Command) KeyAndArgs() (key string, args []any) {
	if args = c.Args()[1:]; c.script != nil {
		args = args[2:]
	}
	key, _ = args[0].(string)
	return key, args[1:]
}

// size is about the bytes of the request.
func (c Command) size() (bytes int) {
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

// Millis gives a duration as an argument. It rounds up, because Redis and the scripts take 0 for "for ever".
func Millis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// Number reads a whole number that Lua can hold exactly. Any other text counts as zero.
func Number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 53)
	if err != nil {
		return 0
	}
	return n
}

// IsReply reports whether err came from Redis, and not from the connection.
func IsReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// IsRefusal reports whether a working Redis turned down one command, as a full
// one or an ACL does. Other commands may succeed, so the shard stays in use.
func IsRefusal(err error) bool {
	if !IsReply(err) {
		return false
	}
	_, moved := redis.IsMovedError(err)
	unwell := moved || redis.IsLoadingError(err) || redis.IsReadOnlyError(err) || redis.IsClusterDownError(err) ||
		redis.IsMasterDownError(err) || redis.IsMaxClientsError(err) || redis.IsAuthError(err) ||
		redis.HasErrorPrefix(err, "BUSY") || redis.HasErrorPrefix(err, "UNBLOCKED")
	return !unwell
}

// IsWrongType reports whether the key holds something of another type, which the cache treats as absent.
func IsWrongType(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }
