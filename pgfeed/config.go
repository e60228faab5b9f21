package pgfeed

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// validName leaves room for a temporary slot's suffix within PostgreSQL's 63 bytes.
var validName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

// Config describes a feed. It should be the same on every instance. If a release adds
// a table or a cache, the first of its instances to become active clears the caches concerned.
type Config struct {
	// URL reaches the primary, not through a pooler, as a role with REPLICATION:
	// postgres://user:password@host/database, or libpq's keyword form.
	URL string
	// Slot names the replication slot, which the feed creates. Each fleet needs its own,
	// because a slot gives each change to one reader. It has up to 50 of a-z, 0-9 and '_'.
	Slot string
	// Publication names the publication of the tables, which must be the feed's own. Start's error says
	// how to create it. The default is Slot.
	Publication string
	// Tables are those to follow.
	Tables []Table
	// CheckInterval is how often the reader looks for migrations and reports its progress, and the
	// other instances look whether the slot is free. The default is 1 s, the least 10 ms and the most 5 s.
	CheckInterval time.Duration
}

// Table says what a change to one of a table's rows invalidates.
type Table struct {
	// Name is written as in SQL, with or without a schema. It covers the table's partitions and children.
	Name string
	// Columns are those that the rules read. PostgreSQL sends the old values only of
	// the table's replica identity, by default its primary key, so they must be part of that.
	Columns []string
	// Rules invalidate in this order. Put a cache before those whose loaders read it.
	Rules []Rule
}

// String describes the settings without the URL, which may hold a password.
func (c Config) String() string {
	return fmt.Sprintf("{Slot:%s Publication:%s Tables:%v CheckInterval:%v}", c.Slot, c.Publication, c.Tables, c.CheckInterval)
}

func (c Config) withDefaults() Config {
	c.Publication = cmp.Or(c.Publication, c.Slot)
	c.CheckInterval = cmp.Or(c.CheckInterval, time.Second)
	return c
}

func (c Config) validate(group *tiered.Group) error {
	const nameRule = "it must have 1 to 50 of a-z, 0-9 and '_', and not start with a digit"
	switch {
	case c.URL == "":
		return errors.New("field URL is required")
	case !validName.MatchString(c.Slot):
		return fmt.Errorf("field Slot is %.70q; %s", c.Slot, nameRule)
	case !validName.MatchString(c.Publication):
		return fmt.Errorf("field Publication is %.70q; %s", c.Publication, nameRule)
	case c.CheckInterval < 10*time.Millisecond || c.CheckInterval > 5*time.Second:
		return fmt.Errorf("field CheckInterval is %v; it must be between 10ms and 5s", c.CheckInterval)
	case len(c.Tables) == 0:
		return errors.New("field Tables is required")
	}
	for i, table := range c.Tables {
		if err := table.validate(group); err != nil {
			return fmt.Errorf("field Tables[%d] (%.130q): %w", i, table.Name, err)
		}
	}
	return nil
}

func (t Table) validate(group *tiered.Group) error {
	if t.Name == "" || len(t.Rules) == 0 {
		return errors.New("fields Name and Rules are required")
	}
	for i, rule := range t.Rules {
		switch {
		case rule.newPending == nil:
			return fmt.Errorf("rule %d needs a function and a cache", i)
		case slices.ContainsFunc(rule.caches, func(cache tiered.Handle) bool { return cache.Group() != group }):
			return fmt.Errorf("rule %d names a cache of another group", i)
		}
	}
	return nil
}
