package l2

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const maxTimeout = 10 * time.Second

// Config says how to reach Redis. With the zero Config, a group uses L1 alone.
type Config struct {
	// URL is one of
	//
	//	redis://user:password@host:6379/0
	//	redis+sentinel://host:26379?master_name=main&addr=host2:26379
	//	redis+cluster://user:password@host:6379?addr=host2:6379
	//
	// with rediss in place of redis for TLS. Percent-encode special characters in a password; errors and logs never quote
	// it. In a Sentinel URL, user:password@ is for the sentinels, and the options username and password are for the master.
	// With TLS, every node's certificate must name the URL's first host, unless a Cluster URL has
	// tls_verify_node_host=true.
	//
	// Other options are go-redis's, except that max_retries and dialer_retries are overridden and reading from replicas is
	// refused. The option client_name needs +client|setname in the ACL. Connections open on demand, up to pool_size for
	// each server, by default 80. While reads come one at a time there is one more, until 10 s after its last use; Sentinel
	// and a supplied client get none.
	//
	// With a read_timeout under 200 ms, the log is polled every 50 ms. A longer one must leave room for an idle read of the
	// log, which takes up to half of it, 50 ms and a round trip. The server's hz must be at least 10. go-redis prints each
	// failed dial, which redis.SetLogger redirects.
	URL string
	// Client is used in place of URL, and stays open when the group closes. It must be a
	// *redis.Client or a *redis.ClusterClient that reads from masters only and caches nothing.
	//
	// A wrapper or a MultiDBClient cannot be checked for that, and is refused. A failover client with ReplicaOnly cannot be
	// recognised, so do not supply one. Add hooks before the group starts, on Cluster in OnNewNode. Long timeouts and
	// retries delay recovery and Close, but no read.
	Client redis.UniversalClient
	// Prefix starts every Redis key. It is required: instances with the same prefix form one
	// fleet and share rows, so each service and environment needs its own. It may not hold any of @ # { }.
	Prefix string
	// Timeout is all that Redis may add to one read. The default is 100 ms, the least 1 ms and the most 10 s.
	Timeout time.Duration
	// LogLength is how many writes an instance can fall behind by and still
	// catch up. The default is 100,000.
	LogLength int
	// OutboxSize is how many keys may wait for Redis to return. One more clears
	// the cache that has most of them. The default is 500,000.
	OutboxSize int
	// OutboxBytes bounds the outbox in the same way. A key counts as its length
	// plus 128. The default is 64 MiB, or no bound if OutboxSize is set.
	OutboxBytes int64
}

func (c Config) withDefaults() Config {
	c.Timeout = cmp.Or(c.Timeout, 100*time.Millisecond)
	c.LogLength = cmp.Or(c.LogLength, 100_000)
	if c.OutboxSize == 0 {
		c.OutboxSize, c.OutboxBytes = 500_000, cmp.Or(c.OutboxBytes, 64<<20)
	}
	c.OutboxBytes = cmp.Or(c.OutboxBytes, math.MaxInt64)
	return c
}

func (c Config) validate() error {
	switch {
	case c.URL != "" && c.Client != nil:
		return errors.New("fields URL and Client are both set; choose one")
	case c.URL == "" && c.Client == nil:
		return errors.New("field URL or Client is required; for L1 alone, leave every field out")
	case c.Prefix == "":
		return errors.New("field Prefix is required; name the service, since all that have one prefix share their rows")
	case strings.ContainsAny(c.Prefix, "@#{}"):
		return fmt.Errorf("field Prefix is %q; it may not hold any of @ # { }", c.Prefix)
	case c.Timeout < time.Millisecond || c.Timeout > maxTimeout:
		return fmt.Errorf("field Timeout is %v; it must be between 1ms and %v", c.Timeout, maxTimeout)
	case c.LogLength < 0:
		return fmt.Errorf("field LogLength is %d; it must not be negative", c.LogLength)
	case c.OutboxSize < 0:
		return fmt.Errorf("field OutboxSize is %d; it must not be negative", c.OutboxSize)
	case c.OutboxBytes < 0:
		return fmt.Errorf("field OutboxBytes is %d; it must not be negative", c.OutboxBytes)
	}
	return nil
}

// String describes the settings without the URL, which may hold a password.
func (c Config) String() string {
	return fmt.Sprintf("{Prefix:%s Timeout:%v LogLength:%d OutboxSize:%d}", c.Prefix, c.Timeout, c.LogLength, c.OutboxSize)
}
