package main

import (
	"context"
	"fmt"
	"time"
)

// spoiledID is the product that the demo's shoppers read most, so that the audit soon samples it.
const spoiledID = 2

// spoiledRow is a product that was renamed in the database behind the cache's back.
type spoiledRow struct {
	at          time.Time
	name        string
	err         error  // why it could not be renamed
	foundBefore uint64 // how many wrong entries the audit had found until then
}

func spoilRow(ctx context.Context, c *catalog) *spoiledRow {
	row := &spoiledRow{at: time.Now(), foundBefore: wrongEntries(c)}
	row.name = fmt.Sprintf("Product %d, spoiled at %s", spoiledID, row.at.Format("15:04:05.000"))
	p, err := c.products.Get(ctx, spoiledID) // so that there is an entry to be wrong
	if p.Name = row.name; err == nil {
		err = c.db.save(ctx, p)
	}
	row.err = err
	return row
}

// wrongEntries counts the entries that the audit has found wrong and invalidated.
func wrongEntries(c *catalog) uint64 {
	for _, warning := range c.products.Stats().Warnings {
		if warning.Kind == "wrong-entry" {
			return warning.Count
		}
	}
	return 0
}

// describe says what has become of the row. It is empty for nil.
func (row *spoiledRow) describe(ctx context.Context, c *catalog) string {
	if row == nil {
		return ""
	}
	if row.err != nil {
		return fmt.Sprintf("Product %d was not spoiled: %v.", spoiledID, row.err)
	}
	what := fmt.Sprintf("Product %d was renamed in the database at %s. ", spoiledID, row.at.Format(time.TimeOnly))
	cached, present, _ := c.products.GetIfPresent(ctx, spoiledID) // an error leaves it not present
	switch {
	case wrongEntries(c) > row.foundBefore:
		return what + "The audit has found it and invalidated the entry, and the admin page has a warning."
	case present && cached.Name == row.name:
		return what + "The cache has loaded it again without the audit's help. Spoil it once more."
	}
	return what + "The cache serves the old name until the audit finds it or the entry is loaded again."
}
