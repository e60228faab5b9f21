package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// changeReply answers a switch or a write.
type changeReply struct {
	Message string `json:"message"`
	// Shared is set if Redis has the change, and Pending if Redis is yet to get it.
	Shared   bool                  `json:"shared"`
	Pending  bool                  `json:"pending"`
	Level    degrade.Level         `json:"level"`
	Switches []tiered.SwitchStatus `json:"switches"`
}

// changed logs and answers a switch or a write that returned err.
func (h *handler) changed(c *call, what, reason string, err error, details ...slog.Attr) error {
	pending := errors.Is(err, tiered.ErrPending)
	if err != nil && !pending {
		return err
	}
	stats := h.group.Stats()
	shared := stats.Redis != nil && !pending
	h.logChange(c, what, reason, append(details, slog.Bool("shared", shared))...)

	reach := "Redis has it, and takes it to every instance."
	if pending {
		reach = "This holds locally only for now: Redis has not confirmed it. It spreads by itself once Redis does."
	} else if !shared {
		reach = "This holds locally only: the group has no Redis."
	}
	return reply(c, http.StatusOK, changeReply{what + ". " + reach, shared, pending, stats.Guard.Level, stats.Switches})
}

// logChange records who changed what. The headers are the client's own word.
func (h *handler) logChange(c *call, what, reason string, details ...slog.Attr) {
	attrs := append([]slog.Attr{slog.String("change", what), slog.String("from", c.r.RemoteAddr)}, details...)
	for _, a := range []struct{ name, value string }{
		{"reason", reason},
		{"forwarded_for", clip(c.r.Header.Get("X-Forwarded-For"))},
		{"user_agent", clip(c.r.UserAgent())},
	} {
		if a.value != "" {
			attrs = append(attrs, slog.String(a.name, a.value))
		}
	}
	plumbing.GroupOf(h.group).Logger.LogAttrs(c.r.Context(), slog.LevelWarn, "Changed through the admin API", attrs...)
}

func clip(text string) string { return fmt.Sprintf("%.200s", text) }
