package writequeue

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

// partition is one ordered stream of writes. Its keys share a Cluster slot.
type partition struct {
	conn     *redisconn.Conn
	timeout  time.Duration
	index    int
	waiting  string
	aside    string
	state    string
	keys     []string // as the scripts' prelude names them
	producer *producer
	wake     wait.Bell // tells this instance's consumer of this instance's writes
}

func newPartition(conn *redisconn.Conn, prefix, name string, index int, timeout time.Duration) *partition {
	stem := fmt.Sprintf("%s:#queue:{%s:%d}:", prefix, name, index)
	keys := []string{stem + "waiting", stem + "aside", stem + "state", stem + "producers"}
	return &partition{
		conn: conn, timeout: timeout, index: index,
		waiting: keys[0], aside: keys[1], state: keys[2], keys: keys, wake: wait.NewBell(),
	}
}

// run repeats a script, within the timeout, through interruptions.
func (p *partition) run(ctx context.Context, script *redis.Script, args ...any) (cmd *redis.Cmd) {
	err := call(ctx, p.conn, p.timeout, func(ctx context.Context) error {
		cmd = script.Run(ctx, p.conn, p.keys, args...)
		return cmd.Err()
	})
	cmd.SetErr(err)
	return cmd
}

// length returns how many writes are waiting. After a failover the answer may come from the demoted master, until the
// next renewal of the lease fails there and go-redis drops the connection.
func (p *partition) length(ctx context.Context) (waiting int64, err error) {
	err = call(ctx, p.conn, p.timeout, func(ctx context.Context) (err error) {
		waiting, err = p.conn.XLen(ctx, p.waiting).Result()
		return err
	})
	return waiting, err
}
