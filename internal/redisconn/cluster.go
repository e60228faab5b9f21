package redisconn

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	// Slots is the number of a Cluster's hash slots.
	Slots = 16384
	// maxListings ends the search for a steady list, since a slot that has no master gets a random one each time.
	maxListings = 4
)

// Slot returns a key's hash slot, which go-redis keeps to itself.
func Slot(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % Slots)
}

// Tag returns a hash tag, without its braces, that puts a key in the slot.
func Tag(slot int) string { return strconv.Itoa(int(tags()[slot])) }

var tags = sync.OnceValue(func() *[Slots]int32 {
	var tags [Slots]int32
	for n, left := int32(1), Slots; left > 0; n++ {
		if slot := Slot(strconv.Itoa(int(n))); tags[slot] == 0 {
			tags[slot] = n
			left--
		}
	}
	return &tags
})

// Clustered reports whether the client spreads keys over several masters.
func (c *Conn) Clustered() bool {
	_, ok := c.UniversalClient.(*redis.ClusterClient)
	return ok
}

// Masters asks a Cluster for each slot's master, which is nil if it has been declared failed.
// A node keeps its *Master from one call to the next. Calls must not overlap.
func (c *Conn) Masters(ctx context.Context) ([]*Master, error) {
	cluster := c.UniversalClient.(*redis.ClusterClient)
	// This is the one way to wait for a reload. If that fails, the last known slots stand.
	err := cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error { return refuseCaching(node.Options()) })
	if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
		return nil, err
	}
	nodes, err := listSlots(ctx, cluster)
	if err != nil {
		return nil, err
	}
	bySlot, byNode := make([]*Master, Slots), map[*redis.Client]*Master{}
	for slot, node := range nodes {
		if node != nil && byNode[node] == nil {
			if byNode[node] = c.masters[node]; byNode[node] == nil {
				byNode[node] = c.newMaster(cluster, node)
			}
		}
		bySlot[slot] = byNode[node]
	}
	c.masters = byNode
	return bySlot, nil
}

// listSlots returns each slot's master as of one moment. go-redis tells one slot at a time and may reload meanwhile,
// which would show a failover as half of a shard that has moved. So the start of each range is looked up again.
func listSlots(ctx context.Context, cluster *redis.ClusterClient) (nodes []*redis.Client, err error) {
	masterOf := func(slot int) *redis.Client {
		node, failure := cluster.MasterForKey(ctx, Tag(slot))
		if err == nil && !errors.Is(failure, redis.ErrClusterTopologyUnhealthy) {
			err = failure
		}
		return node
	}
	nodes = make([]*redis.Client, Slots)
	for range maxListings {
		for slot := 0; slot < Slots && err == nil; slot++ {
			nodes[slot] = masterOf(slot)
		}
		changed := false
		for slot := 0; slot < Slots && err == nil && !changed; slot++ {
			changed = (slot == 0 || nodes[slot] != nodes[slot-1]) && masterOf(slot) != nodes[slot]
		}
		if !changed {
			break
		}
	}
	return nodes, err
}

func (c *Conn) newMaster(cluster *redis.ClusterClient, node *redis.Client) *Master {
	// With ClusterSlots, as under Sentinel, the nodes may be plain servers.
	m := &Master{Addr: node.Options().Addr, Redirects: cluster.Options().ClusterSlots == nil, client: node, node: node}
	if c.owned {
		m.Meter = c.meterOf(m.Addr)
	}
	return m
}

func (c *Conn) meterOf(addr string) *Meter {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.meters[addr] == nil {
		c.meters[addr] = new(Meter)
	}
	return c.meters[addr]
}

// Is reports whether addr, as a redirection gives it, is this master's.
func (m *Master) Is(addr string) bool {
	return addr == m.Addr || m.node != nil && addr == m.node.NodeAddress()
}
