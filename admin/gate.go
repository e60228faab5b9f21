package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"strings"
)

// gate decides which requests get in.
type gate struct {
	digest    []byte // of the token, so that comparing does not show its length; nil without one
	authorize func(*http.Request) bool
	origins   http.CrossOriginProtection
}

func newGate(cfg Config) (*gate, error) {
	if cfg.Token == "" && cfg.Authorize == nil {
		return nil, errors.New("field Token or Authorize must be set")
	}
	if strings.ContainsFunc(cfg.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("field Token must be printable ASCII, without spaces or line ends")
	}
	g := &gate{authorize: cfg.Authorize}
	if cfg.Token != "" {
		g.digest = digestOf(cfg.Token)
	}
	return g, nil
}

func digestOf(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func (g *gate) admit(c *call) error {
	if err := g.origins.Check(c.r); err != nil {
		return refuse(http.StatusForbidden, "%v", err)
	}
	if g.hasToken(c.r) || g.authorize != nil && g.authorize(c.r) {
		return nil
	}
	c.w.Header().Set("WWW-Authenticate", `Bearer realm="tiercache"`)
	if g.digest == nil {
		return refuse(http.StatusUnauthorized, "the application did not authorize this request")
	}
	return refuse(http.StatusUnauthorized, "the token is missing or wrong; send the header Authorization: Bearer TOKEN")
}

func (g *gate) hasToken(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(digestOf(strings.TrimSpace(token)), g.digest) == 1
}
