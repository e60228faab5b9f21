package redisconn

import (
	"context"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Single returns a new client with one connection to the master, whose reads and writes take at most timeout. Closing
// it ends a command that is under way. It returns nil for a supplied client, whose hooks it would have to do without.
func (m *Master) Single(timeout time.Duration) *redis.Client {
	if m.Meter == nil {
		return nil
	}
	o := *m.node.Options()
	o.PoolSize, o.MinIdleConns, o.MaxRetries, o.ReadTimeout, o.WriteTimeout = 1, 0, -1, timeout, timeout
	o.Protocol, o.PushNotificationProcessor = 2, nil // with RESP3, go-redis looks for notifications before each reply
	client := redis.NewClient(&o)
	client.AddHook(unchecked{})
	client.AddHook(m.Meter)
	return client
}

// unchecked is a hook that hides a connection's socket, which go-redis would test with a system call before each use.
type unchecked struct{ dialHookOnly }

func (unchecked) DialHook(dial redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return struct{ net.Conn }{conn}, nil
	}
}
