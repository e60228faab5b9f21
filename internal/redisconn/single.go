package redisconn

import (
	"context"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Single returns a new client with one connection to the master, whose reads and writes take at most timeout. When life ends,
// that connection is closed, which ends a command that is under way. It returns nil for a supplied client, whose hooks it would have to
// do without. So it does under Sentinel: on a failover, only the main client's connections leave the old master, which may not know yet.
func (m *Master) Single(life context.Context, timeout time.Duration) *redis.Client {
	if m.Meter == nil || m.bySentinel {
		return nil
	}
	o := *m.node.Options()
	o.PoolSize, o.MinIdleConns, o.MaxRetries, o.ReadTimeout, o.WriteTimeout = 1, 0, -1, timeout, timeout
	o.Protocol, o.PushNotificationProcessor = 2, nil // with RESP3, go-redis looks for notifications before each reply
	client := redis.NewClient(&o)
	client.AddHook(bareConn{life: life})
	client.AddHook(m.Meter)
	return client
}

// bareConn is a hook that closes a connection when life ends; closing a client that is in use would have go-redis
// print a warning. It also hides the connection's socket, which go-redis would test with a system call before each use.
type bareConn struct {
	dialHookOnly
	life context.Context
}

func (h bareConn) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(h.life, func() { _ = conn.Close() })
		return struct{ net.Conn }{conn}, nil
	}
}
