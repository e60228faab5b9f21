package pgfeed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
)

// handover is the record that the slot's reader keeps in Redis for the other instances. The next reader compares it
// with its own rules and tables, to find the caches that the last reader had no rule for, and the tables that were
// redefined in between. The slot itself shows neither.
type handover struct {
	Reader uint32                   `json:"reader"` // the PID of the reader's WAL sender
	Tables map[string]followedTable `json:"tables"`
	// Position is how far the reader has invalidated, from which the other instances measure the lag. The slot's own
	// position will not do: with synchronous standbys, an open transaction holds it back.
	Position pglogrepl.LSN `json:"position,omitempty"`
}

// followedTable lists the caches that the reader invalidates for a table, and has the fingerprint of the table's
// definition when the reader last looked.
type followedTable struct {
	Caches []string `json:"caches"`
	fingerprint
}

func newHandover(reader uint32, tables []Table, definitions []definition) handover {
	h := handover{Reader: reader, Tables: map[string]followedTable{}}
	for i, table := range tables {
		caches := h.Tables[table.Name].Caches
		for _, rule := range table.Rules {
			for _, cache := range rule.caches {
				caches = append(caches, cache.Name())
			}
		}
		h.Tables[table.Name] = followedTable{caches, definitions[i].fingerprint()}
	}
	return h
}

// lacks returns one of the rule's caches that was not kept in step with the table, or "".
func (h handover) lacks(table Table, rule Rule) string {
	for _, cache := range rule.caches {
		if !slices.Contains(h.Tables[table.Name].Caches, cache.Name()) {
			return cache.Name()
		}
	}
	return ""
}

// addClears adds to b a clear of each cache that may have missed a change between the earlier handover h and now:
// because h had no rule for it, or because its table was redefined.
func (h handover) addClears(b *batch, now handover) {
	for i, table := range b.tables {
		for j, rule := range table.Rules {
			switch {
			case h.lacks(table, rule) != "":
				b.addRuleClear(i, j, causeNewRule)
			case !h.Tables[table.Name].sameRows(now.Tables[table.Name].fingerprint):
				b.addRuleClear(i, j, causeRedefined)
			}
		}
	}
}

// withRedis calls use with the group's client and the handover's key. It does nothing in a group without Redis.
func (s *session) withRedis(ctx context.Context, use func(ctx context.Context, client redis.UniversalClient, key string) error) error {
	if s.private {
		return nil
	}
	cfg := plumbing.GroupOf(s.group).Redis
	ctx, cancel := context.WithTimeout(ctx, time.Second+cfg.Timeout)
	defer cancel()
	return use(ctx, cfg.Client, cfg.Prefix+":#feed1:"+s.slot)
}

// readHandover loads s.handover from Redis, and leaves it unchanged if Redis has none. An outdated handover, or none at
// all, only makes the feed clear more than it must.
func (s *session) readHandover(ctx context.Context) error {
	return s.withRedis(ctx, func(ctx context.Context, client redis.UniversalClient, key string) error {
		text, err := client.Get(ctx, key).Bytes()
		var found handover
		switch {
		case errors.Is(err, redis.Nil):
			return nil
		case err == nil && json.Unmarshal(text, &found) == nil:
			s.handover = found
		}
		return err
	})
}

func (s *session) writeHandover(ctx context.Context) error {
	return s.withRedis(ctx, func(ctx context.Context, client redis.UniversalClient, key string) error {
		text, _ := json.Marshal(s.handover) // strings and numbers always encode
		if err := client.Set(ctx, key, text, 0).Err(); err != nil {
			return fmt.Errorf("cannot write %s to Redis: %w", key, err)
		}
		return nil
	})
}

// checkReader finds out, on an instance that stands by, whether the slot's reader invalidates this instance's caches.
func (s *session) checkReader(ctx context.Context, reader uint32) error {
	err := s.readHandover(ctx)
	if err != nil || reader != s.lastReader {
		s.lastReader, s.readerSince = reader, time.Now()
	}
	if s.handover.Reader != reader {
		// A reader from this fleet writes its handover each time it inspects the tables. Allow it two such periods
		// before concluding that it belongs to another fleet.
		if time.Since(s.readerSince) < stallTimeout+2*checksPerInspection*s.cfg.CheckInterval {
			return nil
		}
		return setupError("slot %s is read by process %d of PostgreSQL, for a client that does not write to this Redis under this prefix. "+
			"Give each fleet its own Slot", s.slot, reader)
	}
	for _, table := range s.cfg.Tables {
		for _, rule := range table.Rules {
			if cache := s.handover.lacks(table, rule); cache != "" {
				return fmt.Errorf("the active instance has no rule from table %s to cache %s; "+
					"that cache misses changes until an instance with the rule takes over", table.Name, cache)
			}
		}
	}
	return nil
}
