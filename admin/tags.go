package admin

import (
	"context"
	"log/slog"

	"github.com/tiercache/tiercache/internal/journal"
)

// The tag is in the query, where nothing on the way rewrites it.
func (h *handler) invalidateTag(c *call) error {
	if !c.query.Has("tag") {
		return badRequest("name a tag, as in /tags?tag=TAG")
	}
	tag := c.query.Get("tag")
	noted := journal.Entry{Action: journal.Invalidate, Subject: tag, Message: "The tag " + quoted(tag) + " is invalidated in all caches"}
	return h.invalidate(c, noted, func(ctx context.Context) error { return h.group.Invalidate(ctx, tag) }, slog.String("tag", clip(tag)))
}
