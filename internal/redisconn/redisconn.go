// Package redisconn opens a go-redis client that gives up quickly, for a single
// server, Sentinel or Cluster.
package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// poolSize leaves room for the pipelines that a distant Redis needs. Connections are opened on demand.
	poolSize = 80
	// onePool has pipelines share the connections that single commands keep open.
	onePool = -1
	// sampleKeys is enough to meet every shard of a cluster of hundreds.
	sampleKeys = 4096
)

// Conn is a client that knows whether it is ours to close.
type Conn struct {
	redis.UniversalClient
	owned      bool
	bySentinel bool // known only of an owned client
	addr       string
	meter      *Meter // of an owned client that is no cluster's
	masters    map[*redis.Client]*Master

	mu     sync.Mutex        // guards meters
	meters map[string]*Meter // of an owned cluster client's nodes, by address
}

// Open connects lazily to rawURL, or wraps supplied if that is not nil. No
// network operation takes longer than ioTimeout, except through a supplied
// cluster client, whose timeouts cannot be changed. Errors name the setting,
// URL or Client, and never quote the URL, which may hold a password.
func Open(rawURL string, supplied redis.UniversalClient, ioTimeout time.Duration) (*Conn, error) {
	if supplied != nil {
		client, err := adopt(supplied, ioTimeout)
		if err != nil {
			return nil, fmt.Errorf("field Client: %w", err)
		}
		c := &Conn{UniversalClient: client}
		if single, ok := client.(*redis.Client); ok {
			c.addr = single.Options().Addr
		}
		return c, nil
	}
	client, err := dial(rawURL, ioTimeout)
	if err != nil {
		return nil, fmt.Errorf("field URL: %w", err)
	}
	scheme, _, _ := strings.Cut(strings.ToLower(rawURL), ":")
	c := &Conn{UniversalClient: client, owned: true, bySentinel: strings.HasSuffix(scheme, "+sentinel"), meters: map[string]*Meter{}}
	switch client := client.(type) {
	case *redis.Client:
		c.addr, c.meter = client.Options().Addr, new(Meter)
		client.AddHook(c.meter)
	case *redis.ClusterClient:
		client.OnNewNode(func(node *redis.Client) { node.AddHook(c.meterOf(node.Options().Addr)) })
	}
	return c, nil
}

func dial(rawURL string, ioTimeout time.Duration) (redis.UniversalClient, error) {
	u, err := url.Parse(rawURL)
	// An unescaped / ? or # ends the host early and leaves the password in a part that errors quote.
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errors.New("not of the form redis://user:password@host:port/db; percent-encode special characters in a password")
	}
	// go-redis quotes the path or option that it cannot read, which may be a piece of a password.
	discreet := func(err error) error {
		if strings.Contains(strings.ToLower(u.Path+u.RawQuery), "password") {
			return errors.New("its scheme, its path or an option is not valid (not quoted, as it holds a password); percent-encode special characters")
		}
		return err
	}
	var topology string
	u.Scheme, topology, _ = strings.Cut(u.Scheme, "+")
	noNotifications := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}

	switch topology {
	case "":
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, discreet(err)
		}
		o.DisableIdentity = true // an ACL that names CLIENT SETINFO is invalid on Redis 7.0
		o.PipelinePoolSize = onePool
		o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries, o.MaintNotificationsConfig = true, -1, 1, noNotifications
		fillDefaults(ioTimeout, &o.PoolSize, &o.DialTimeout, &o.ReadTimeout)
		return redis.NewClient(o), nil
	case "sentinel":
		o, err := redis.ParseFailoverURL(u.String())
		switch {
		case err != nil:
			return nil, discreet(err)
		case o.MasterName == "":
			return nil, errors.New("a Sentinel URL needs ?master_name=")
		case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
			return nil, errReplicaReads
		}
		o.DisableIdentity, o.PipelinePoolSize = true, onePool
		o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = true, -1, 1
		fillDefaults(ioTimeout, &o.PoolSize, &o.DialTimeout, &o.ReadTimeout)
		client := redis.NewFailoverClient(o)
		client.AddHook(keepDialling{})
		return client, nil
	case "cluster":
		o, err := redis.ParseClusterURL(u.String())
		switch {
		case err != nil:
			return nil, discreet(err)
		case o.ReadOnly || o.RouteByLatency || o.RouteRandomly:
			return nil, errReplicaReads
		}
		o.DisableIdentity, o.PipelinePoolSize = true, onePool
		o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries, o.MaintNotificationsConfig = true, -1, 1, noNotifications
		// Shorter than a call's deadline, so that asking a frozen node for the slots leaves time to ask the next.
		fillDefaults(ioTimeout*3/4, &o.PoolSize, &o.DialTimeout, &o.ReadTimeout)
		return redis.NewClusterClient(o), nil
	}
	return nil, fmt.Errorf("unknown scheme suffix %q; use +sentinel or +cluster", "+"+topology)
}

func fillDefaults(ioTimeout time.Duration, pool *int, timeouts ...*time.Duration) {
	if *pool == 0 {
		*pool = poolSize
	}
	for _, timeout := range timeouts {
		if *timeout == 0 {
			*timeout = ioTimeout
		}
	}
}

// EachMaster calls fn at once for every master that serves keys, and returns the first error.
func (c *Conn) EachMaster(ctx context.Context, fn func(context.Context, redis.Cmdable) error) error {
	cluster, ok := c.UniversalClient.(*redis.ClusterClient)
	if !ok {
		return fn(ctx, c.UniversalClient)
	}
	// ForEachMaster will not do: Redis 7.0 lists a dead master that has been replaced until it returns.
	masters := map[*redis.Client]bool{}
	for key := range sampleKeys {
		master, err := cluster.MasterForKey(ctx, strconv.Itoa(key))
		if err != nil {
			return err
		}
		masters[master] = true
	}
	results := make(chan error, len(masters))
	for master := range masters {
		go func() { results <- fn(ctx, master) }()
	}
	var first error
	for range masters {
		first = cmp.Or(first, <-results)
	}
	return first
}

// ReadTimeout is how long the client waits for a reply. A blocking command must end sooner.
func (c *Conn) ReadTimeout() time.Duration {
	var timeout time.Duration
	switch client := c.UniversalClient.(type) {
	case *redis.Client:
		timeout = client.Options().ReadTimeout
	case *redis.ClusterClient:
		timeout = client.Options().ReadTimeout
	}
	if timeout <= 0 {
		return math.MaxInt64
	}
	return timeout
}

// Refresh makes a cluster client look for promoted replicas, which after a
// timeout it does not do by itself.
func (c *Conn) Refresh(ctx context.Context) {
	if cluster, ok := c.UniversalClient.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
}

// Owned reports whether Close closes the client.
func (c *Conn) Owned() bool { return c.owned }

// Close closes the client unless it was supplied.
func (c *Conn) Close() error {
	if !c.owned {
		return nil
	}
	return c.UniversalClient.Close()
}
