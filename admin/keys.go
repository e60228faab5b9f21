package admin

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/tiered"
)

// keyText gives a key twice, because a JSON string cannot hold every byte.
type keyText struct {
	Key     string `json:"key"`
	Escaped string `json:"escaped"`
}

// textOf escapes so that the result serves in a path and in a query alike.
func textOf(key string) keyText {
	return keyText{key, strings.NewReplacer("+", "%20", ".", "%2E").Replace(url.QueryEscape(key))}
}

type keyReply struct {
	keyText
	Cached  bool       `json:"cached"`
	L1      *copyReply `json:"l1"`
	L2      *copyReply `json:"l2"`
	L2Error string     `json:"l2_error,omitempty"`
}

type copyReply struct {
	Age      float64 `json:"age_seconds"`
	FreshFor float64 `json:"fresh_for_seconds"`
	Stale    bool    `json:"stale"`
	NotFound bool    `json:"not_found"`
	Suspect  bool    `json:"suspect"`
}

func copyOf(s *tiered.CopyStatus) *copyReply {
	if s == nil {
		return nil
	}
	return &copyReply{s.Age.Seconds(), s.FreshFor.Seconds(), s.FreshFor <= 0, s.NotFound, s.Suspect}
}

func keyFromQuery(run func(*handler, *call) error) func(*handler, *call) error {
	return func(h *handler, c *call) error {
		if !c.query.Has("key") {
			return badRequest("name a key in the query, as in ?key=KEY")
		}
		c.key = c.query.Get("key")
		return run(h, c)
	}
}

func (h *handler) inspectKey(c *call) error {
	status, err := c.cache.Inspect(c.r.Context(), c.key)
	if err != nil {
		return err
	}
	found := keyReply{keyText: textOf(c.key), Cached: status.L1 != nil || status.L2 != nil, L1: copyOf(status.L1), L2: copyOf(status.L2)}
	found.L2Error = errorText(status.L2Err)
	return reply(c, http.StatusOK, found)
}

func (h *handler) deleteKey(c *call) error {
	noted := journal.Entry{Action: journal.Delete, Cache: c.name, Subject: c.key, Message: "The key " + quoted(c.key) + " is deleted from " + c.name}
	return h.invalidate(c, noted, func(ctx context.Context) error { return c.cache.Delete(ctx, c.key) }, slog.String("key", clip(c.key)))
}

func (h *handler) clear(c *call) error {
	return h.apply(c, "Cache "+c.name+" is cleared", func(ctx context.Context) error {
		defer h.forgetRankings()
		return c.cache.Clear(ctx)
	})
}
