package fleettest

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// Meanwhile the other shards have blocking reads of the log and of their watches, which take as long as the slow replies.
func TestASlowShardIsNamed(t *testing.T) {
	t.Parallel()
	const delay = roomyTimeout * 3 / 10
	cluster := redistest.StartCluster(t)
	masters, logMaster := cluster.Masters(), cluster.MasterOf(logKey)
	victim := masters[slices.IndexFunc(masters, func(m *redistest.Server) bool { return m != logMaster })]
	link := proxyTo(t, victim)
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs(),
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == victim.Addr() {
				addr = link.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	})
	defer client.Close()
	in := join(t, newDatabase(), l2.Config{Client: client})
	defer in.Group().Close()

	link.Delay(delay)
	in.await("Redis to be slow", func(s *tiered.RedisStats) bool { return s.Slow && s.RoundTrip >= delay })
	for _, shard := range in.redis().Shards {
		if !shard.Up || shard.Slow != (shard.Address == victim.Addr()) || shard.RoundTrip == 0 {
			t.Errorf("only %s is slow, but got %+v", victim.Addr(), shard)
		}
	}
	in.wantLogged("A Redis shard is slow")
	in.wantLogged("address=" + victim.Addr() + " round_trip=")
	if level := in.Group().Level(); level != degrade.Normal {
		t.Errorf("the level is %v", level)
	}

	link.Delay(0)
	in.await("Redis to be well", func(s *tiered.RedisStats) bool { return s.Up && !s.Slow })
	in.wantLogged("is no longer slow")
	if log := in.log.String(); strings.Count(log, "slow") != 2 {
		t.Errorf("want one line for each change:\n%s", log)
	}
}
