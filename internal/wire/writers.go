package wire

import (
	"errors"
	"time"
)

// These are tiered's errors of the same names.
var (
	ErrInvalidToken = errors.New("tiered: invalid token")
	ErrUnknownCache = errors.New("tiered: the fleet has no cache")
)

// DeclarationLife is how long an invalidator goes by what it has read of a cache, which a deploy can change.
const DeclarationLife = 10 * time.Second

// DefaultSettle is that of a cache which has not said otherwise.
const DefaultSettle = time.Second

// KeyShape describes a cache's keys.
type KeyShape struct {
	// Text lets a program without the key type check a key's text, and instances see whether they spell keys alike.
	Text string
	// Canonical returns the text under which Redis has the key that a text stands for. It runs for
	// each write that is heard, so it is nil if every text that fits the shape is that text already.
	Canonical func(text string) (string, error)
}
