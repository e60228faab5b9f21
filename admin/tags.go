package admin

import (
	"context"
	"log/slog"
)

// The tag is in the query, where nothing on the way rewrites it.
func (h *handler) invalidateTag(c *call) error {
	if !c.query.Has("tag") {
		return badRequest("name a tag, as in /tags?tag=TAG")
	}
	tag := c.query.Get("tag")
	return h.apply(c, "The tag is invalidated in all caches", func(ctx context.Context) error {
		defer h.hot.forget()
		return h.group.Invalidate(ctx, tag)
	}, slog.String("tag", clip(tag)))
}
