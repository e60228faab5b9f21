package tiered

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/wire"
)

// ErrInvalidToken means that a token is damaged or forged, or comes from another fleet.
var ErrInvalidToken = wire.ErrInvalidToken

// Token returns a short string, safe in a cookie, a header or a URL, with which another instance
// can [Group.WaitFor] this one's writes. It covers the writes that Redis has confirmed, so not those
// that returned [ErrPending], and all that this instance has heard of. It costs no round trip.
func (g *Group) Token() string { return g.redis.Token() }

// WaitFor returns nil once this instance has heard the writes that a token covers. From then on,
// no read here gives a value that they replaced. It returns at once if the instance is up to date,
// and otherwise has the log read without the pauses that a large fleet makes.
//
// If it cannot tell, it returns [ErrInvalidToken], the context's error, [ErrClosed], or else
// [ErrUnavailable]: at once if the instance is cut off from the log or has missed that part of it,
// and at the latest after a second and Redis's Timeout. Read from the database then.
func (g *Group) WaitFor(ctx context.Context, token string) error {
	err := g.redis.WaitFor(ctx, token)
	switch {
	case g.life.ended():
		return ErrClosed
	case err == nil, errors.Is(err, ErrInvalidToken), errors.Is(err, ctx.Err()):
		return err
	}
	return unavailable(err)
}
