package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/tiered"
)

type resizeReply struct {
	Message string         `json:"message"`
	L1      tiered.L1Stats `json:"l1"`
}

func (h *handler) resize(c *call) error {
	fields, err := c.readFields("size", "reason")
	if err != nil {
		return err
	}
	before := c.cache.Stats().L1
	size, err := strconv.ParseInt(fields["size"], 10, 64)
	if err != nil {
		return badRequest(`field "size" must be a whole number of %s, as in {"size": %d}`, before.Unit, before.Capacity)
	}
	if err := c.cache.Resize(size); errors.Is(err, tiered.ErrClosed) {
		return err
	} else if err != nil {
		return badRequest(`field "size" is too small: %v`, err)
	}
	h.forgetRankings()
	what := fmt.Sprintf("L1 of %s is resized from %s to %s", c.name, amount(before.Capacity, before.Unit), amount(size, before.Unit))
	h.record(c, journal.Entry{Action: journal.Resize, Message: what, Reason: fields["reason"]})
	return reply(c, http.StatusOK, resizeReply{what + " on instance " + h.group.Instance() + ", until that stops.", c.cache.Stats().L1})
}

func amount(n int64, unit string) string {
	if unit == "bytes" && n%(1<<20) == 0 {
		n, unit = n>>20, "MiB"
	}
	return fmt.Sprint(n, " ", unit)
}
