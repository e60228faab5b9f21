package redisconn

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Sender is a client, or one connection of it.
type Sender interface {
	Process(ctx context.Context, cmd redis.Cmder) error
	Pipeline() redis.Pipeliner
}

// Master is the way to one master, without redirections or retries.
type Master struct {
	Addr string
	// Meter is nil for a supplied client, whose connections are out of sight.
	Meter *Meter
	// Redirects is set for a Cluster node, which turns reads away once it is a replica.
	Redirects bool

	bySentinel bool
	client     redis.UniversalClient
	node       *redis.Client // client, if it is of that type
}

// Whole returns the client as one master, which it is unless [Conn.Clustered].
func (c *Conn) Whole() *Master {
	m := &Master{Addr: c.addr, Meter: c.meter, bySentinel: c.bySentinel, client: c.UniversalClient}
	m.node, _ = c.UniversalClient.(*redis.Client)
	return m
}

// Within returns a sender whose reads and writes take at most timeout, if its type lets that be set.
func (m *Master) Within(timeout time.Duration) Sender {
	if m.node == nil {
		return m.client
	}
	return m.copyWithin(timeout)
}

// copyWithin shares the client's connections and hooks, and has options of its own.
func (m *Master) copyWithin(timeout time.Duration) *redis.Client {
	client := m.node.WithTimeout(timeout)
	// Retries would hide a restart, and their pauses would pass for silence.
	client.Options().MaxRetries, client.Options().ContextTimeoutEnabled = 0, true
	return client
}

// Reserve takes a connection out of the pool at its first use, until it is closed. It returns
// nil if the client cannot spare one, or needs it back to renew its credentials.
func (m *Master) Reserve(timeout time.Duration) *redis.Conn {
	if m.node == nil || m.node.Options().PoolSize < 2 || m.node.Options().StreamingCredentialsProvider != nil {
		return nil
	}
	return m.copyWithin(timeout).Conn()
}

// PoolSize is the most connections that the client keeps, or zero if its type does not tell.
func (m *Master) PoolSize() int {
	if m.node == nil {
		return 0
	}
	return m.node.Options().PoolSize
}

// Persist calls try again while it fails for the connection that it happened to get: one that the
// server has closed, which over TLS shows only in use, or one that leads to a demoted master.
// Each failure discards one, so a new connection is reached in the end.
func (m *Master) Persist(try func() error) error {
	err := try()
	if !outworn(err) {
		return err
	}
	pool := m.client.PoolStats()
	idle := pool.IdleConns
	if pool.PipelineStats != nil {
		idle += pool.PipelineStats.IdleConns
	}
	for range idle + 1 {
		if err = try(); !outworn(err) {
			break
		}
	}
	return err
}

func outworn(err error) bool {
	if err == nil {
		return false
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || redis.IsReadOnlyError(err)
}
