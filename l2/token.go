package l2

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// A token is t1.<issuer>.<id>.<digest>.<signature>, and names a log entry. Before
// its first contact an instance has no entry to name, and the token ends after <issuer>.
const (
	tokenMagic     = "t1."
	maxTokenBytes  = 100
	signatureBytes = 12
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

// Token names a place in the log that follows all that this instance has written or heard.
func (s *Store) Token() string {
	place := s.follower.position()
	if own := s.history.lastAppend.Load(); own != nil && idBefore(place.id, own.id) {
		place = *own
	}
	if place.id == "" {
		return tokenMagic + s.issuer
	}
	return s.sign(tokenMagic + s.issuer + "." + place.id + "." + place.digest)
}

func (s *Store) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(*s.history.secret.Load()))
	mac.Write([]byte(text))
	return text + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:signatureBytes])
}

// WaitFor returns nil once this instance has applied the log up to a token's place. It sends
// nothing to Redis, and waits for no longer than a healthy instance can lag.
func (s *Store) WaitFor(ctx context.Context, token string) error {
	issuer, place, err := s.parseToken(token)
	if err != nil || issuer == s.issuer {
		return err
	}
	f := &s.follower
	var giveUp <-chan time.Time
	for {
		progress := *f.progress.Load()
		if heard, err := f.journal.heard(place); err != nil || heard && !s.recovering() && !f.unsure.Load() {
			return err
		}
		if !s.t.Up() || f.broken.Load() {
			return errNotFollowing
		}
		if giveUp == nil {
			giveUp = time.After(maxLag + s.cfg.Timeout)
		}
		select {
		case <-progress:
		case <-giveUp:
			return errTokenAhead
		case <-ctx.Done():
			return ctx.Err()
		case <-s.t.Life.Done():
			return errLeaving
		}
	}
}

func (s *Store) parseToken(token string) (issuer string, place checkpoint, err error) {
	if len(token) > maxTokenBytes || !strings.HasPrefix(token, tokenMagic) {
		return "", place, wire.ErrInvalidToken
	}
	switch parts := strings.Split(token, "."); {
	case len(parts) == 2 && parts[1] == s.issuer:
		return s.issuer, place, nil
	case len(parts) == 2 && len(parts[1]) == len(s.issuer):
		return "", place, errNoContact
	case len(parts) != 5:
		return "", place, wire.ErrInvalidToken
	case hmac.Equal([]byte(s.sign(strings.Join(parts[:4], "."))), []byte(token)):
		return parts[1], checkpoint{id: parts[2], digest: parts[3]}, nil
	case s.follower.caughtUpAt.Load() == nil && s.follower.position().id == "":
		return "", place, errNotFollowing // the fleet's secret is not known yet
	}
	return "", place, fmt.Errorf("%w: it is damaged, or of another fleet", wire.ErrInvalidToken)
}

// heard reports whether the entry and all before it have been applied, or why that cannot come to be known.
func (j *journal) heard(place checkpoint) (bool, error) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	switch {
	case len(j.entries) == 0 || idBefore(j.last().id, place.id):
		return false, nil
	case !idBefore(j.missedUpTo, place.id):
		return false, errTokenMissed // an entry that a missed write replaced can still stand in as stale
	case idBefore(place.id, j.entries[0].id) || j.has(place):
		return true, nil
	}
	return false, errTokenLost
}

// wakeWaiters has the calls of WaitFor look again.
func (f *follower) wakeWaiters() { close(*f.progress.Swap(new(make(chan struct{})))) }
