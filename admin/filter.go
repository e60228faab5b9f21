package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/tiered"
)

// rebuildPatience is how long a request waits for a rebuild, which can take minutes.
const rebuildPatience = 2 * time.Second

type filterReply struct {
	Message string              `json:"message"`
	Filter  *tiered.FilterStats `json:"filter"`
}

func (h *handler) rebuildFilter(c *call) error {
	reason, err := c.readReason()
	if err != nil {
		return err
	}
	if c.cache.Stats().Filter == nil {
		return refuse(http.StatusNotFound, "cache %s has no filter", c.name)
	}
	h.record(c, journal.Entry{Action: journal.Rebuild, Message: "The filter of " + c.name + " is to be rebuilt", Reason: reason})
	ctx, cancel := context.WithTimeout(c.r.Context(), rebuildPatience)
	defer cancel()
	status, message := http.StatusOK, "The filter is rebuilt on this instance."
	switch err := c.cache.RebuildFilter(ctx); {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		status, message = http.StatusAccepted, "The filter is being rebuilt on this instance."
	case err != nil:
		return err
	}
	return reply(c, status, filterReply{message, c.cache.Stats().Filter})
}
