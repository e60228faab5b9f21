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
)

// handover is what the active instance keeps in Redis for the others. The slot cannot tell the
// next reader that a table was redefined while nobody looked, nor which caches the last one served.
type handover struct {
	Reader uint32                   `json:"reader"` // its process in PostgreSQL
	Tables map[string]followedTable `json:"tables"`
	// Position is how far the reader has invalidated. With synchronous standbys, an open transaction keeps the slot behind it.
	Position pglogrepl.LSN `json:"position,omitempty"`
}

// followedTable says that the caches are right for the table as it was then defined, up to the slot's position.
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

// addClears clears the caches that may have missed a change between the two.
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

// withRedis does nothing in a group without Redis.
func (s *session) withRedis(ctx context.Context, use func(ctx context.Context, client redis.UniversalClient, key string) error) error {
	if s.private {
		return nil
	}
	cfg := s.group.Redis()
	ctx, cancel := context.WithTimeout(ctx, time.Second+cfg.Timeout)
	defer cancel()
	return use(ctx, cfg.Client, cfg.Prefix+":#feed1:"+s.slot)
}

// readHandover keeps the one that this instance knows if Redis has none. An
// outdated handover, or none at all, only makes the feed clear more than it must.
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
		text, _ := json.Marshal(s.handover) // of strings and numbers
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
		// One of this fleet writes its handover at each inspection.
		if time.Since(s.readerSince) < patience+2*checksPerInspection*s.cfg.CheckInterval {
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
