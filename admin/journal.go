package admin

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// journalPatience is how long a request waits for Redis before it makes do with the last reading.
const journalPatience = 2 * time.Second

type journalReply struct {
	Entries []tiered.JournalEntry `json:"entries"`
	// Total counts the entries that the limit has left out too.
	Total int `json:"total"`
	// Error is why Redis could not be read just now.
	Error string `json:"error,omitempty"`
}

// getJournal answers 200 without Redis too, with what this instance knows.
func (h *handler) getJournal(c *call) error {
	limit, err := c.readLimit(math.MaxInt, maxListed)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), journalPatience)
	defer cancel()
	entries, err := h.group.Journal(ctx)
	return reply(c, http.StatusOK, journalReply{entries[:min(limit, len(entries))], len(entries), errorText(err)})
}
