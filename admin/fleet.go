package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/tiered"
)

// redisPatience is how long a request waits for Redis before it makes do with the last reading.
const redisPatience = 2 * time.Second

type fleetReply struct {
	tiered.FleetStats
	Now time.Time `json:"now"`
	// Error is why the other instances could not be read just now.
	Error string `json:"error,omitempty"`
}

// getFleet answers 200 without Redis too, which is when an operator most wants what is known.
func (h *handler) getFleet(c *call) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), redisPatience)
	defer cancel()
	stats, err := h.group.Fleet(ctx)
	return reply(c, http.StatusOK, fleetReply{stats, time.Now(), errorText(err)})
}

// The name is in the query, since it has a slash.
func (h *handler) dismissInstance(c *call) error {
	name := c.query.Get("instance")
	if name == "" {
		return badRequest("name a silent instance, as in /fleet?instance=NAME")
	}
	reason, err := c.readReason()
	if err != nil {
		return err
	}
	switch err := h.group.DismissInstance(c.r.Context(), name); {
	case errors.Is(err, tiered.ErrNoInstance):
		return refuse(http.StatusNotFound, "the fleet has no instance %.100q", name)
	case errors.Is(err, tiered.ErrNotSilent):
		return refuse(http.StatusConflict, "instance %.100q is not silent, and only a silent one can be dismissed", name)
	case err != nil:
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	what := "Instance " + clip(name) + " is dismissed"
	h.record(c, journal.Entry{Action: journal.Dismiss, Subject: name, Message: what, Reason: reason})
	return reply(c, http.StatusOK, map[string]string{"message": what + ". It is listed again if it reports."})
}
