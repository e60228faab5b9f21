package wire

import "errors"

// These are tiered's errors of the same names.
var (
	ErrInvalidToken = errors.New("tiered: invalid token")
	ErrUnknownCache = errors.New("tiered: the fleet has no cache")
)

// KeyShape describes a cache's keys.
type KeyShape struct {
	// Text lets a program without the key type check a key's text.
	Text string
	// Canonical returns the text under which Redis has the key that a text stands for.
	Canonical func(text string) (string, error)
}
