package admin

import (
	"context"
	"math"
	"net/http"

	"github.com/tiercache/tiercache/tiered"
)

type journalReply struct {
	Entries []tiered.JournalEntry `json:"entries"`
	// Total counts the entries that the limit has left out too.
	Total int `json:"total"`
	// Error is why Redis could not be read just now.
	Error string `json:"error,omitempty"`
}

// getJournal answers 200 without Redis too, with what this instance knows.
func (h *handler) getJournal(c *call) error {
	limit, err := c.readLimit(math.MaxInt)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), redisPatience)
	defer cancel()
	entries, err := h.group.Journal(ctx)
	return reply(c, http.StatusOK, journalReply{entries[:min(limit, len(entries))], len(entries), errorText(err)})
}
