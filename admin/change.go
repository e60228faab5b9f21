package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// changeReply answers a switch or a write.
type changeReply struct {
	Message string `json:"message"`
	// Shared is set if Redis has the change, and Pending if Redis is yet to get it.
	Shared      bool                  `json:"shared"`
	Pending     bool                  `json:"pending"`
	Level       degrade.Level         `json:"level"`
	Switches    []tiered.SwitchStatus `json:"switches"`
	Unconfirmed []tiered.JournalEntry `json:"unconfirmed"`
}

// because returns the request's context, with what the journal is to say of who asked and why.
func (c *call) because(reason string) context.Context {
	client := c.r.RemoteAddr
	if forwarded := c.r.Header.Get("X-Forwarded-For"); forwarded != "" {
		client = clip(forwarded) + " via " + client
	}
	return journal.WithCause(c.r.Context(), journal.Cause{Client: client, Reason: reason})
}

// apply makes a switch or a write that takes nothing but a reason.
func (h *handler) apply(c *call, what string, change func(context.Context) error, details ...slog.Attr) error {
	reason, err := c.readReason()
	if err != nil {
		return err
	}
	return h.changed(c, what, reason, change(c.because(reason)), details...)
}

// invalidate is apply for a key or a tag. The group notes switches and clears in the journal by itself, but not those.
func (h *handler) invalidate(c *call, noted journal.Entry, write func(context.Context) error, detail slog.Attr) error {
	return h.apply(c, noted.Message, func(ctx context.Context) error {
		defer h.forgetRankings()
		err := write(ctx)
		if err == nil || errors.Is(err, tiered.ErrPending) {
			plumbing.GroupOf(h.group).Journal.Note(ctx, noted, err)
		}
		return err
	}, detail)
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

	reach := "This holds locally only: the group has no Redis."
	if pending {
		reach = "This holds locally only for now: Redis has not confirmed it. It spreads by itself when Redis is back."
	} else if shared {
		reach = "Redis has confirmed the change, and passes it to every instance."
		plumbing.GroupOf(h.group).Journal.Send(c.r.Context())
	}
	return reply(c, http.StatusOK, changeReply{what + ". " + reach, shared, pending, stats.Guard.Level, stats.Switches, stats.Unconfirmed})
}

// record logs a change that is neither a switch nor a write, and adds it to the journal.
func (h *handler) record(c *call, noted journal.Entry, details ...slog.Attr) {
	h.logChange(c, noted.Message, noted.Reason, details...)
	noted.Cache = c.name
	j := plumbing.GroupOf(h.group).Journal
	j.Note(c.because(noted.Reason), noted, nil)
	j.Send(c.r.Context())
}

// logChange logs who changed what. The headers are the client's own word.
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

// quoted gives a key or a tag for a message, so that spaces and invisible characters show.
func quoted(text string) string {
	if short := clip(text); short != text {
		return fmt.Sprintf("%q…", short)
	}
	return fmt.Sprintf("%q", text)
}
