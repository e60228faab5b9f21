package fleettest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// connectors reach an address in each way that a program can.
var connectors = map[string]func(t *testing.T, addr string, secure *tls.Config) l2.Config{
	"URL": func(_ *testing.T, addr string, secure *tls.Config) l2.Config {
		if secure != nil {
			return l2.Config{URL: "rediss://" + addr + "?skip_verify=true"}
		}
		return l2.Config{URL: "redis://" + addr}
	},
	"supplied client": func(t *testing.T, addr string, secure *tls.Config) l2.Config {
		client := redis.NewClient(&redis.Options{Addr: addr, TLSConfig: secure})
		t.Cleanup(func() { _ = client.Close() })
		return l2.Config{Client: client}
	},
}

// openConnections leaves the instance with several idle connections, by having reads overlap.
func (in *instance) openConnections(link *faultproxy.Proxy) {
	link.Delay(50 * time.Millisecond)
	defer link.Delay(0)
	var readers sync.WaitGroup
	for i := range 8 {
		readers.Go(func() { in.LookupMany(ctx, span(10_000+10*i, 10_001+10*i+i%2*5)) })
		time.Sleep(5 * time.Millisecond)
	}
	readers.Wait()
}

func TestDemotedMasterBehindTheSameAddressIsNotRead(t *testing.T) {
	t.Parallel()
	for name, connect := range connectors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, db, keys := redistest.Start(t, "--repl-diskless-sync-delay", "0"), newDatabase(), span(0, 60)
			host, port, _ := strings.Cut(old.Addr(), ":")
			promoted, link := redistest.Start(t, "--replicaof", host, port), proxyTo(t, old)
			join(t, db, l2.Config{URL: old.URL()}).wantFrom(tiered.TierSource, keys...)
			in := join(t, db, connect(t, link.Addr(), nil))
			in.openConnections(link)
			old.WaitForReplica()

			must(t, promoted.Client().ReplicaOf(ctx, "no", "one").Err())
			link.Retarget(promoted.Addr())
			// Its new master is itself, so it keeps the old values.
			must(t, old.Client().ReplicaOf(ctx, host, port).Err())
			writer := join(t, db, l2.Config{URL: promoted.URL()})
			must(t, writer.overwrite(keys...))
			in.await("the writes", func(s *tiered.RedisStats) bool { return s.Up && s.Received >= uint64(len(keys)) })

			link.Delay(20 * time.Millisecond) // so that the reads overlap, and use every connection
			var readers sync.WaitGroup
			for first := 0; first < len(keys); first += 6 {
				for _, some := range [][]int{keys[first : first+1], keys[first+1 : first+6]} {
					readers.Go(func() {
						if err := in.disagreement(some...); err != nil {
							t.Error(err)
						}
					})
					time.Sleep(2 * time.Millisecond)
				}
			}
			readers.Wait()
			settle(in)
			must(t, writer.overwrite(keys...))
			converge(keys, in)
		})
	}
}

func TestEndOfIdleConnectionsIsNoOutage(t *testing.T) {
	t.Parallel()
	for name, connect := range connectors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.StartTLS(t), newDatabase()
			link := proxyTo(t, server)
			in := join(t, db, connect(t, link.Addr(), server.TLSConfig()))
			in.openConnections(link)

			admin := server.Client()
			open := func() int {
				count, _ := strconv.Atoi(admin.InfoMap(ctx, "clients").Item("Clients", "connected_clients"))
				return count
			}
			before := open()
			must(t, admin.ConfigSet(ctx, "timeout", "1").Err())
			eventually(t, func() error {
				if now := open(); now > before-3 {
					return fmt.Errorf("%d of %d connections are still open", now, before)
				}
				return nil
			})
			must(t, admin.ConfigSet(ctx, "timeout", "0").Err())

			link.Delay(20 * time.Millisecond)
			var writers sync.WaitGroup
			for key := range 20 {
				writers.Go(func() {
					if _, err := in.Update(ctx, key, func(context.Context) (row, error) { return db.commit(key, true), nil }); err != nil {
						t.Errorf("key %d: %v", key, err)
					}
				})
				time.Sleep(2 * time.Millisecond)
			}
			writers.Wait()
			if s := in.redis(); s.Failures != 0 {
				t.Errorf("want no failure: %+v", *s)
			}
		})
	}
}

func TestClientSideCachingIsRefusedInEveryKindOfClient(t *testing.T) {
	t.Parallel()
	addr, caching := redistest.Start(t).Addr(), &redis.ClientSideCacheConfig{MaxEntries: 100}
	for _, client := range []redis.UniversalClient{
		redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: caching}),
		redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, ClientSideCacheConfig: caching}),
	} {
		group, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Prefix: prefix, Client: client}})
		if err == nil {
			_ = group.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "client-side caching") {
			t.Errorf("a %T: got %v", client, err)
		}
		must(t, client.Close())
	}

	// A factory's choice shows only in the nodes that it makes.
	factory := redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
		},
		NewClient: func(opt *redis.Options) *redis.Client {
			opt.ClientSideCacheConfig = caching
			return redis.NewClient(opt)
		},
	})
	defer factory.Close()
	wary := start(t, newDatabase(), l2.Config{Client: factory})
	wary.await("the refusal", func(s *tiered.RedisStats) bool { return !s.Up && strings.Contains(s.LastError, "client-side caching") })
}

func TestClientThatCannotBeCheckedIsRefused(t *testing.T) {
	t.Parallel()
	type wrapper struct{ redis.UniversalClient }
	server := redistest.Start(t)
	member := redis.MultiDBClientConfig{Options: &redis.Options{Addr: server.Addr()}, Weight: 1}
	multi, err := redis.NewMultiDBClient(ctx, &redis.MultiDBOptions{Clients: []redis.MultiDBClientConfig{member}})
	must(t, err)
	defer multi.Close()
	for _, client := range []redis.UniversalClient{multi, wrapper{server.Client()}} {
		group, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Prefix: prefix, Client: client}})
		if err == nil {
			_ = group.Close()
		}
		if want := fmt.Sprintf("a %T cannot be checked", client); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestClientNameNeedsOneMoreRuleOfTheACL(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	server := redistest.Start(t, userArgs(common)...)
	in := start(t, newDatabase(), l2.Config{URL: asUser(server.URL()) + "?client_name=shop"})
	in.await("the denial", func(s *tiered.RedisStats) bool { return !s.Up && strings.Contains(s.LastError, "client|setname") })

	must(t, server.Client().ACLSetUser(ctx, "cache", "+client|setname").Err())
	settle(in)
	if list := server.Client().ClientList(ctx).Val(); !strings.Contains(list, "name=shop") {
		t.Errorf("no connection has the name:\n%s", list)
	}
}

func TestHooksSeeTheCacheIfAddedBeforeTheGroupAndToEachNode(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr()
	var early, late, onNode, onCluster callCounter
	single := redis.NewClient(&redis.Options{Addr: addr})
	defer single.Close()
	single.AddHook(&early)
	cluster := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
	}})
	defer cluster.Close()
	cluster.OnNewNode(func(node *redis.Client) { node.AddHook(&onNode) })
	cluster.AddHook(&onCluster)

	db := newDatabase()
	a, b := join(t, db, l2.Config{Client: single}), join(t, db, l2.Config{Client: cluster})
	single.AddHook(&late)
	a.wantFrom(tiered.TierSource, 1)
	b.wantFrom(tiered.TierL2, 1)
	must(t, errors.Join(a.Group().Close(), b.Group().Close()))
	if got := [...]bool{early.most.Load() > 0, late.most.Load() > 0, onNode.most.Load() > 0, onCluster.most.Load() > 0}; got != [...]bool{true, false, true, false} {
		t.Errorf("whether the early, late, node's and cluster's hooks saw calls: %v", got)
	}
}
