package writequeue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

// redisRetryDelay is the pause before a failed call to Redis is repeated.
const redisRetryDelay = 50 * time.Millisecond

// call sends commands that are safe to repeat, and repeats them after an
// interruption until timeout has passed.
func call(ctx context.Context, conn *redisconn.Conn, timeout time.Duration, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		err := try(ctx, conn, send)
		if !isInterruption(err) {
			return err
		}
		if !wait.Sleep(ctx, redisRetryDelay) {
			return fmt.Errorf("%w (last error: %s)", ctx.Err(), err.Error())
		}
	}
}

// try sends commands once and, if they fail, looks for a promoted replica.
func try(ctx context.Context, conn *redisconn.Conn, send func(context.Context) error) error {
	err := send(ctx)
	if err != nil && !isRefusal(err) {
		conn.Refresh(ctx)
	}
	return err
}

// isInterruption reports whether err can come from a Redis that is in good health:
// a slot is migrating, or the connection led to a demoted master or had been closed.
func isInterruption(err error) bool {
	return hasPrefix(err, "TRYAGAIN", "ASK", "MOVED", "READONLY") ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// isRefusal reports whether Redis gave an answer that waiting will not change.
func isRefusal(err error) bool {
	_, answered := errors.AsType[redis.Error](err)
	return answered && !isInterruption(err) &&
		!hasPrefix(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY", "NOREPLICAS", "max number of clients")
}

func hasPrefix(err error, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}
