package changelog

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// A token is t1.<issuer>.<id>.<digest>.<signature>, and names a record of the log. Before
// its first contact an instance has no record to name, and the token ends after <issuer>.
const (
	tokenMagic     = "t1."
	maxTokenBytes  = 100
	signatureBytes = 12
	issuerLength   = 12
	// secretField of the shared state holds the key with which the fleet signs tokens.
	secretField = "secret1"
)

var (
	errNotFollowing = errors.New("this instance is not following the invalidation log")
	errNoContact    = errors.New("the token's instance had not reached Redis")
	errTokenMissed  = errors.New("this instance missed the part of the invalidation log that has the token's writes")
	errTokenLost    = errors.New("redis has lost the token's place in the invalidation log")
	errTokenAhead   = errors.New("this instance has not reached the token's place in the invalidation log")
)

// tokens is what this instance needs to make and check tokens.
type tokens struct {
	issuer     string // stands for the instance, whose name has its host's and is not for users to see
	secret     atomic.Pointer[string]
	lastAppend atomic.Pointer[Position]
}

// Token names a position in the log that follows all that this instance has written or heard.
func (l *Log) Token() string {
	p := l.Position()
	if own := l.tokens.lastAppend.Load(); own != nil && p.ID.Before(own.ID) {
		p = *own
	}
	if p.ID == (ID{}) {
		return tokenMagic + l.tokens.issuer
	}
	return l.sign(tokenMagic + l.tokens.issuer + "." + p.ID.String() + "." + p.Digest)
}

func (l *Log) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(*l.tokens.secret.Load()))
	mac.Write([]byte(text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:signatureBytes])
}

// WaitFor returns nil once this instance has applied the log up to a token's position. It ends the
// reader's pause, and waits for no longer than a healthy instance can lag.
func (l *Log) WaitFor(ctx context.Context, token string) error {
	issuer, p, err := l.parseToken(token)
	if err != nil || issuer == l.tokens.issuer {
		return err
	}
	progress := l.progress.Next()
	if known, err := l.outcome(p); known {
		return err
	}
	defer l.Hurry()()
	for giveUp := time.After(maxDelay + l.t.Config.Timeout); ; {
		select {
		case <-progress:
			progress = l.progress.Next()
			if known, err := l.outcome(p); known {
				return err
			}
		case <-giveUp:
			return errTokenAhead
		case <-ctx.Done():
			return ctx.Err()
		case <-l.t.Life.Done():
			return errClosing
		}
	}
}

// outcome gives WaitFor's result, if that is known without waiting.
func (l *Log) outcome(p Position) (known bool, err error) {
	if heard, err := l.snapshot.Load().heard(p); err != nil || heard && l.settled() {
		return true, err
	}
	if !l.t.Up() || l.broken.Load() {
		return true, errNotFollowing
	}
	return false, nil
}

func (l *Log) parseToken(token string) (issuer string, p Position, err error) {
	if len(token) > maxTokenBytes || !strings.HasPrefix(token, tokenMagic) {
		return "", p, wire.ErrInvalidToken
	}
	switch parts := strings.Split(token, "."); {
	case len(parts) == 2 && parts[1] == l.tokens.issuer:
		return l.tokens.issuer, p, nil
	case len(parts) == 2 && len(parts[1]) == len(l.tokens.issuer):
		return "", p, errNoContact
	case len(parts) != 5:
		return "", p, wire.ErrInvalidToken
	case hmac.Equal([]byte(l.sign(strings.Join(parts[:4], "."))), []byte(token)):
		return parts[1], Position{ID: ParseID(parts[2]), Digest: parts[3]}, nil
	case l.caughtUpAt.Load() == nil && l.Position().ID == (ID{}):
		return "", p, errNotFollowing // the fleet's secret is not known yet
	}
	return "", p, fmt.Errorf("%w: it is damaged, or of another fleet", wire.ErrInvalidToken)
}

// heard reports whether the record at p and all before it have been applied, or why that cannot come to be known.
func (t *Tail) heard(p Position) (bool, error) {
	switch {
	case len(t.Records) == 0 || t.Last().ID.Before(p.ID):
		return false, nil
	case !t.missedUpTo.Before(p.ID):
		return false, errTokenMissed // L1 can still give, as a stale value, an entry that a missed write has replaced
	case p.ID.Before(t.Records[0].ID) || t.Has(p):
		return true, nil
	}
	return false, errTokenLost
}
