package redistest

import "context"

// Migration is a slot on its way from one master to another. Until Finish, From
// serves the keys that it still holds, and sends clients to To for the others.
type Migration struct {
	From, To *Server

	cluster *Cluster
	slot    int
}

// BeginMigration starts to move the slot of a Redis key to the next shard. It moves no key.
func (c *Cluster) BeginMigration(key string) *Migration {
	c.t.Helper()
	m := &Migration{From: c.MasterOf(key), cluster: c, slot: c.slotOf(key)}
	m.To = c.awaitMasterOf((c.shardOf(m.From)+1)%shardCount, nil)
	must(c.t, "import a slot", m.To.clusterCommand("setslot", m.slot, "importing", m.From.nodeID()))
	must(c.t, "export a slot", m.From.clusterCommand("setslot", m.slot, "migrating", m.To.nodeID()))
	return m
}

// Move takes keys of the slot to the new master. Each must exist.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	for _, key := range keys {
		if !m.move(key) {
			m.cluster.t.Fatalf("redistest: %s has no key %q to move", m.From.Addr(), key)
		}
	}
}

func (m *Migration) move(key string) (existed bool) {
	m.cluster.t.Helper()
	const timeoutMillis = 10_000
	reply, err := m.From.client.Do(context.Background(), "migrate", host, m.To.port, key, 0, timeoutMillis).Text()
	must(m.cluster.t, "move a key", err)
	return reply != "NOKEY"
}

// Finish moves the keys that are left, and tells every master of the slot's new owner.
func (m *Migration) Finish() {
	c := m.cluster
	c.t.Helper()
	const page = 1000
	for more := true; more; {
		keys, err := m.From.client.ClusterGetKeysInSlot(context.Background(), m.slot, page).Result()
		must(c.t, "list a slot's keys", err)
		for _, key := range keys {
			m.move(key)
		}
		more = len(keys) > 0
	}
	// Tell the new owner first. Otherwise the old and the new would redirect clients to each other.
	for _, master := range append([]*Server{m.To, m.From}, c.Masters()...) {
		must(c.t, "hand over a slot", master.clusterCommand("setslot", m.slot, "node", m.To.nodeID()))
	}
	c.migrated.Store(m.slot, c.shardOf(m.To))
}
