package redistest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/testserver"
)

const (
	shardCount = 3
	slotCount  = 16384
)

// Cluster is three masters with a replica each. A master that is silent for
// a second and a half is taken to have failed.
type Cluster struct {
	t      TB
	shards [shardCount]pair
	nodes  []*Server

	migrated sync.Map // maps each migrated slot to the index of its new shard
	replaced sync.Map // the masters that TakeOver has replaced, until they Rejoin
}

// StartCluster returns, in two or three seconds, a cluster that is ready to
// fail over. The extra arguments go to every node.
func StartCluster(t TB, extraArgs ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range c.shards {
		c.shards[i] = pair{c.addNode(extraArgs), c.addNode(extraArgs)}
		must(t, "assign slots", c.shards[i][0].clusterCommand("addslotsrange", firstSlot(i), firstSlot(i+1)-1))
	}
	for _, shard := range c.shards {
		id := shard[0].nodeID()
		await(t, "a replica to meet its master", func() error { return shard[1].clusterCommand("replicate", id) })
	}
	for _, node := range c.nodes {
		await(t, "the cluster to form", node.checkClusterFormed)
	}
	for _, shard := range c.shards {
		shard[0].WaitForReplica()
	}
	return c
}

func firstSlot(shard int) int { return shard * slotCount / shardCount }

// addNode gives the node a unique config epoch and introduces it to every other node,
// which saves the seconds that gossip would take to do both.
func (c *Cluster) addNode(extraArgs []string) *Server {
	c.t.Helper()
	s := newServer(c.t)
	var busPort string
	s.start(func() []string {
		busPort = testserver.ReservePort(c.t)
		return s.dataArgs([]string{
			"--cluster-enabled", "yes", "--cluster-port", busPort,
			"--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0",
		}, extraArgs)
	})
	must(c.t, "set a node's config epoch", s.clusterCommand("set-config-epoch", len(c.nodes)+1))
	for _, known := range c.nodes {
		must(c.t, "introduce a node", known.clusterCommand("meet", host, s.port, busPort))
	}
	c.nodes = append(c.nodes, s)
	return s
}

func (s *Server) clusterCommand(args ...any) error {
	return s.client.Do(context.Background(), append([]any{"cluster"}, args...)...).Err()
}

func (s *Server) nodeID() string {
	s.t.Helper()
	id, err := s.client.Do(context.Background(), "cluster", "myid").Text()
	must(s.t, "read a node's id", err)
	return id
}

// checkClusterFormed returns nil once this node knows the role of every node. In a failover,
// a master votes only for a node that it knows to be a replica.
func (s *Server) checkClusterFormed() error {
	nodes, err := s.client.ClusterNodes(context.Background()).Result()
	if err != nil {
		return err
	}
	if strings.Count(nodes, "slave") != shardCount || strings.Count(nodes, "master") != shardCount {
		return fmt.Errorf("%s knows only\n%s", s.Addr(), nodes)
	}
	return s.checkClusterUp()
}

func (s *Server) checkClusterUp() error {
	info, err := s.client.ClusterInfo(context.Background()).Result()
	if err == nil && !strings.Contains(info, "cluster_state:ok") {
		return errors.New("the cluster is down")
	}
	return err
}

// Addrs returns the addresses of all six nodes.
func (c *Cluster) Addrs() []string { return addrs(c.nodes) }

// URL returns redis+cluster://host:port?addr=host:port&addr=..., with every node.
func (c *Cluster) URL() string {
	all := c.Addrs()
	return "redis+cluster://" + all[0] + "?addr=" + strings.Join(all[1:], "&addr=")
}

// Masters returns the master of each shard, in slot order.
func (c *Cluster) Masters() []*Server {
	c.t.Helper()
	var masters []*Server
	for shard := range c.shards {
		masters = append(masters, c.awaitMasterOf(shard, nil))
	}
	return masters
}

// MasterOf returns the master that holds a Redis key.
func (c *Cluster) MasterOf(key string) *Server {
	c.t.Helper()
	slot := c.slotOf(key)
	if shard, ok := c.migrated.Load(slot); ok {
		return c.awaitMasterOf(shard.(int), nil)
	}
	shard := 0
	for slot >= firstSlot(shard+1) {
		shard++
	}
	return c.awaitMasterOf(shard, nil)
}

func (c *Cluster) slotOf(key string) int {
	c.t.Helper()
	slot, err := answering(c.nodes)[0].client.ClusterKeySlot(context.Background(), key).Result()
	must(c.t, "find a key's slot", err)
	return int(slot)
}

// ReplicaOf returns the other node of a master's shard.
func (c *Cluster) ReplicaOf(master *Server) *Server {
	return c.shards[c.shardOf(master)].other(master)
}

// WaitForPromotion returns the new master of old's shard, once every running
// node names it as the master and reports that the cluster is up.
func (c *Cluster) WaitForPromotion(old *Server) *Server {
	c.t.Helper()
	master := c.awaitMasterOf(c.shardOf(old), old)
	for _, node := range answering(c.nodes) {
		await(c.t, "the cluster to come up", node.checkClusterUp)
	}
	return master
}

// TakeOver promotes old's replica at once, even if it lacks some writes, and returns it. If old is running,
// it is not told, and goes on serving its slots for a minute or until it restarts.
func (c *Cluster) TakeOver(old *Server) *Server {
	c.t.Helper()
	replica := c.ReplicaOf(old)
	if slices.Contains(answering(c.nodes), old) {
		must(c.t, "hide a replica from its master", old.clusterCommand("forget", replica.nodeID()))
	}
	must(c.t, "take over", replica.clusterCommand("failover", "takeover"))
	c.replaced.Store(old, true)
	return c.WaitForPromotion(old)
}

// Rejoin restarts a master that was taken over, and returns once it is a replica that has caught up.
func (c *Cluster) Rejoin(old *Server) {
	c.t.Helper()
	old.Restart()
	c.replaced.Delete(old)
	c.WaitForPromotion(old).WaitForReplica()
}

// informedNodes leaves out the masters that TakeOver has replaced, since they may still believe that they are masters.
func (c *Cluster) informedNodes() []*Server {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(node *Server) bool {
		_, replaced := c.replaced.Load(node)
		return replaced
	})
}

func (c *Cluster) shardOf(node *Server) int {
	return slices.IndexFunc(c.shards[:], func(p pair) bool { return slices.Contains(p[:], node) })
}

func (c *Cluster) awaitMasterOf(shard int, old *Server) *Server {
	c.t.Helper()
	return awaitMaster(c.t, old, func() (*Server, error) {
		return agreedMaster(c.shards[shard][:], c.informedNodes(), func(node *Server) (string, error) {
			//nolint:staticcheck // go-redis routes by CLUSTER SLOTS, so wait for that command to name the master
			ranges, err := node.client.ClusterSlots(context.Background()).Result()
			for _, r := range ranges {
				if slices.Contains(addrs(c.shards[shard][:]), r.Nodes[0].Addr) {
					return r.Nodes[0].Addr, nil
				}
			}
			return "", err
		})
	})
}
