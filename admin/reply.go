package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	switch {
	case errors.Is(err, tiered.ErrInvalidKey), errors.Is(err, tiered.ErrInvalidTag):
		return http.StatusBadRequest
	case errors.Is(err, warmup.ErrRunning):
		return http.StatusConflict
	case errors.Is(err, tiered.ErrClosed):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// errorText is empty for nil.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (c *call) fail(err error) {
	_ = reply(c, statusOf(err), map[string]string{"error": err.Error()}) // strings always encode
}

// reply returns an error only if it has sent nothing.
func reply[T any](c *call, status int, body T) error {
	encoded, err := json.MarshalIndent(body, "", "  ")
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_, _ = c.w.Write(append(encoded, '\n')) // fails only if the client has gone
	return nil
}
