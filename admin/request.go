package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/tiered"
)

const maxJSONBytes = 16 << 10

// call is one request and its reply.
type call struct {
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	name  string // of the cache; empty on the group's routes
	cache tiered.Handle
	key   string
}

// parseQuery refuses what it does not know: an ignored ?for=10m would set a switch for good.
func (c *call) parseQuery(known []string) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return badRequest("the query is malformed: %v", err)
	}
	for name, values := range c.query {
		if !slices.Contains(known, name) {
			return badRequest("unknown query parameter %.40q", name)
		}
		if len(values) > 1 {
			return badRequest("query parameter %q is given more than once", name)
		}
	}
	return nil
}

// readLimit reads how many items a list may have.
func (c *call) readLimit(byDefault int) (int, error) {
	if !c.query.Has("limit") {
		return byDefault, nil
	}
	text := c.query.Get("limit")
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > maxListed {
		return 0, badRequest(`query parameter "limit" must be from 1 to %d, not %.40q`, maxListed, text)
	}
	return limit, nil
}

func (c *call) readBody(limit int64) ([]byte, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "the body is longer than %d bytes", limit)
	if c.r.ContentLength > limit {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	} else if err != nil {
		return nil, badRequest("reading the body: %v", err)
	}
	return body, nil
}

// readFields reads a JSON object, whatever the Content-Type, and gives its fields as text. No body is no fields.
func (c *call) readFields(known ...string) (map[string]string, error) {
	body, err := c.readBody(maxJSONBytes)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return nil, err
	}
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(body, &raw); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, badRequest("the body must be a JSON object, not a JSON %s", wrong.Value)
		}
		return nil, badRequest("the body is not JSON: %v", err)
	}
	fields := map[string]string{}
	for name, value := range raw {
		if !slices.Contains(known, name) {
			return nil, badRequest("unknown field %.40q; this route takes %s", name, strings.Join(known, ", "))
		}
		if name == "rate" || name == "size" { // a number, which its route checks
			fields[name] = string(value)
			continue
		}
		var text *string
		if json.Unmarshal(value, &text) != nil {
			return nil, badRequest("field %q must be a string, not %.40s", name, value)
		}
		if text != nil {
			fields[name] = *text
		}
	}
	if n := len(fields["reason"]); n > tiered.MaxReasonBytes {
		return nil, badRequest(`field "reason" has %d bytes; the limit is %d`, n, tiered.MaxReasonBytes)
	}
	return fields, nil
}

// readReason reads the body of a change that takes nothing but a reason.
func (c *call) readReason() (string, error) {
	fields, err := c.readFields("reason")
	return fields["reason"], err
}
