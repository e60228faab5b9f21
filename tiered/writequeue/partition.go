package writequeue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
)

// redisRetryDelay is the pause before a failed call to Redis is repeated.
const redisRetryDelay = 50 * time.Millisecond

// partition is one ordered stream of writes. Its keys share a Cluster slot.
type partition struct {
	conn     *redisconn.Conn
	timeout  time.Duration
	index    int
	waiting  string
	aside    string
	keys     []string // as the scripts' prelude names them
	producer *producer
	wake     chan struct{} // tells this instance's consumer of this instance's writes
}

func newPartition(conn *redisconn.Conn, prefix, name string, index int, timeout time.Duration) *partition {
	stem := fmt.Sprintf("%s:#queue:{%s:%d}:", prefix, name, index)
	keys := []string{stem + "waiting", stem + "aside", stem + "state", stem + "producers"}
	return &partition{
		conn: conn, timeout: timeout, index: index,
		waiting: keys[0], aside: keys[1], keys: keys, wake: make(chan struct{}, 1),
	}
}

func (p *partition) run(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	return call(ctx, p, func(ctx context.Context) *redis.Cmd { return script.Run(ctx, p.conn, p.keys, args...) })
}

// call bounds one command and, if it fails, looks for a promoted replica.
func call[C redis.Cmder](ctx context.Context, p *partition, command func(context.Context) C) C {
	bounded, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	cmd := command(bounded)
	if err := cmd.Err(); err != nil && !isRefusal(err) {
		p.conn.Refresh(ctx)
	}
	return cmd
}

// isRefusal reports whether Redis gave an answer that waiting will not change.
func isRefusal(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return false
	}
	passing := []string{"LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "MOVED", "ASK", "BUSY", "NOREPLICAS", "max number of clients"}
	return !slices.ContainsFunc(passing, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}
