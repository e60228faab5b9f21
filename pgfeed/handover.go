package pgfeed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
)

// handover is the record that the slot's reader keeps in Redis. The next reader compares it with the server, the slot,
// the tables and its own rules, and clears the caches that it cannot show to have been kept in step.
type handover struct {
	Reader uint32 `json:"reader"` // the PID of the reader's WAL sender
	// Tables is empty while all caches are owed a clear, and Cause then says why.
	Tables map[string]followedTable `json:"tables"`
	Cause  string                   `json:"cause,omitempty"`

	Server server `json:"server"`
	// Position is how far the reader has invalidated. It moves the slot only as far as Redis has this.
	Position pglogrepl.LSN `json:"position"`
	// Written is how far the server's log has been seen to go, and LastCommit is the last that changed a followed table.
	Written    pglogrepl.LSN `json:"written"`
	LastCommit commit        `json:"last_commit"`
	// Attempts counts the readers that have begun, and have neither got past Position nor caught up.
	Attempts int `json:"attempts"`
}

// followedTable lists the caches that the reader invalidates for a table, once for each rule, and has the table's fingerprint when it last looked.
type followedTable struct {
	Caches      []string     `json:"caches"`
	Fingerprint *fingerprint `json:"fingerprint,omitempty"` // nil while the caches are owed a clear
}

// forget makes the handover vouch for no cache. The first cause stands until they have been cleared.
func (h *handover) forget(cause string) {
	*h = handover{Reader: h.Reader, Cause: cmp.Or(h.Cause, cause), Server: h.Server, Attempts: h.Attempts}
}

func (h handover) inspectedTables(tables []Table) []inspectedTable {
	inspected := make([]inspectedTable, len(tables))
	for i, table := range tables {
		inspected[i].cleared = h.Tables[table.Name].Fingerprint
	}
	return inspected
}

// recordTables is called once all clears that an inspection asked for are done.
func (h *handover) recordTables(routes []route, inspected []inspectedTable) {
	h.Tables, h.Cause = map[string]followedTable{}, ""
	for _, r := range routes {
		followed := followedTable{Caches: append(h.Tables[r.tableName].Caches, r.cache)}
		if !inspected[r.table].awaitsWriters {
			followed.Fingerprint = inspected[r.table].cleared
		}
		h.Tables[r.tableName] = followed
	}
}

func (h handover) lacks(r route) bool {
	known := 0
	for _, cache := range h.Tables[r.tableName].Caches {
		if cache == r.cache {
			known++
		}
	}
	return known < r.nth
}

// withRedis calls use with the group's client and the handover's key. It does nothing in a group without Redis.
func (s *session) withRedis(ctx context.Context, use func(ctx context.Context, client redis.UniversalClient, key string) error) error {
	if s.private {
		return nil
	}
	ctx, cancel := s.redisContext(ctx)
	defer cancel()
	cfg := plumbing.GroupOf(s.group).Redis
	key := cfg.Prefix + ":#feed1:" + s.slot
	if err := use(ctx, cfg.Client, key); err != nil {
		return fmt.Errorf("cannot use Redis: key %s: %w", key, err)
	}
	return nil
}

func (f *Feed) redisContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, time.Second+plumbing.GroupOf(f.group).Redis.Timeout)
}

// readHandover loads s.handover from Redis, and leaves it unchanged if Redis has none. An outdated handover, or none at
// all, only makes the feed clear more than it must.
func (s *session) readHandover(ctx context.Context) error {
	return s.withRedis(ctx, func(ctx context.Context, client redis.UniversalClient, key string) error {
		text, err := client.Get(ctx, key).Bytes()
		var found handover
		switch {
		case errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
			return nil
		case err == nil && json.Unmarshal(text, &found) == nil:
			s.handover = found
		}
		return err
	})
}

// A first write that needs no memory lets a script go on when Redis is full. The slot could not move otherwise.
var replaceScript = redis.NewScript(`redis.call('DEL', KEYS[1]) return redis.call('SET', KEYS[1], ARGV[1])`)

func (s *session) writeHandover(ctx context.Context) error {
	return s.withRedis(ctx, func(ctx context.Context, client redis.UniversalClient, key string) error {
		text, _ := json.Marshal(s.handover) // strings and numbers always encode
		return replaceScript.Run(ctx, client, []string{key}, text).Err()
	})
}
