package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// fleetPatience is how long a request waits for Redis before it makes do with the last reading.
const fleetPatience = 2 * time.Second

var fleetActions = map[string]action{
	http.MethodGet: {run: (*handler).getFleet},
}

type fleetReply struct {
	tiered.FleetStats
	Now time.Time `json:"now"`
	// Error is why the other instances could not be read just now.
	Error string `json:"error,omitempty"`
}

// getFleet answers 200 without Redis too, which is when an operator most wants what is known.
func (h *handler) getFleet(c *call) error {
	ctx, cancel := context.WithTimeout(c.r.Context(), fleetPatience)
	defer cancel()
	stats, err := h.group.Fleet(ctx)
	fleet := fleetReply{FleetStats: stats, Now: time.Now()}
	if err != nil {
		fleet.Error = err.Error()
	}
	return reply(c, http.StatusOK, fleet)
}
