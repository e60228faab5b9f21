package admin

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

const maxKeyListBytes = 32 << 20

type warmupReply struct {
	Message string         `json:"message,omitempty"`
	Warmup  *warmup.Status `json:"warmup"`
}

func (h *handler) getWarmup(c *call) error {
	return reply(c, http.StatusOK, warmupReply{Warmup: h.runners.status(c.name)})
}

func (h *handler) startWarmup(c *call) error {
	reason := strings.ToValidUTF8(c.query.Get("reason"), "\uFFFD")
	if len(reason) > tiered.MaxReasonBytes {
		return badRequest(`query parameter "reason" has %d bytes; the limit is %d`, len(reason), tiered.MaxReasonBytes)
	}
	request, err := c.readWarmup()
	if err != nil {
		return err
	}
	runner, err := h.runners.findOrMake(c.cache)
	if err != nil {
		return err
	}
	if err := runner.Start(request); err != nil {
		return err
	}
	status := runner.Status()
	what := "A warm-up of " + c.name + " from " + status.Manual.SourceName + " has started"
	h.record(c, journal.Entry{Action: journal.WarmUp, Subject: status.Manual.SourceName, Message: what, Reason: reason}, slog.Bool("reload", request.Reload))
	return reply(c, http.StatusAccepted, warmupReply{what + " on this instance.", &status})
}

func (c *call) readWarmup() (request warmup.Request, err error) {
	if text := c.query.Get("reload"); c.query.Has("reload") {
		if request.Reload, err = strconv.ParseBool(text); err != nil {
			return request, badRequest(`query parameter "reload" must be true or false, not %.40q`, text)
		}
	}
	if text := c.query.Get("source"); c.query.Has("source") {
		if text != "hot" {
			return request, badRequest(`query parameter "source" can only be hot, not %.40q`, text)
		}
		request.Source = warmup.Hot()
	}
	body, err := c.readBody(maxKeyListBytes)
	if err != nil {
		return request, err
	}
	switch kind, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); {
	case len(body) == 0 && c.query.Has("name"):
		return request, badRequest(`query parameter "name" names the keys in the body, and the body has none`)
	case len(body) == 0 && (kind == "" || kind == "application/json" || c.query.Has("source")):
		return request, nil
	case len(body) == 0: // as curl sends the empty file of a failed export
		return request, badRequest("the body has no keys; to warm the usual keys, send neither a body nor a Content-Type")
	case kind == "application/json" || kind == "multipart/form-data":
		return request, refuse(http.StatusUnsupportedMediaType, "the body must be text with one key a line, not %s; options go in the query", kind)
	case kind != "text/plain" && isJSONDocument(body):
		return request, refuse(http.StatusUnsupportedMediaType,
			"the body must be text with one key a line, not JSON; options go in the query. If it is a key, send Content-Type: text/plain")
	case c.query.Has("source"):
		return request, badRequest(`give a body of keys or query parameter "source", not both`)
	case len(bytes.TrimSpace(body)) == 0:
		return request, badRequest("the body has only blank lines; send none to warm the usual keys")
	}
	request.Source = warmup.Text(body).Named(c.query.Get("name"))
	return request, nil
}

// isJSONDocument leaves out numbers and strings, which are likelier to be keys.
func isJSONDocument(body []byte) bool {
	body = bytes.TrimSpace(body)
	return (bytes.HasPrefix(body, []byte("{")) || bytes.HasPrefix(body, []byte("["))) && json.Valid(body)
}

func (h *handler) cancelWarmup(c *call) error {
	reason, err := c.readReason()
	if err != nil {
		return err
	}
	message := "No warm-up of " + c.name + " is under way"
	if runner := h.runners.find(c.name); runner != nil && runner.Status().Running {
		runner.Cancel()
		message = "The warm-up of " + c.name + " is cancelled"
		h.record(c, journal.Entry{Action: journal.WarmUp, Message: message, Reason: reason})
	}
	return reply(c, http.StatusOK, warmupReply{message + " on this instance.", h.runners.status(c.name)})
}
