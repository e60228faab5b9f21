package switches

import "strings"

// The kinds of switch. Static and PassThrough can also be set for one cache: see [For].
const (
	Level       = "level"
	Rate        = "rate"
	Bypass      = "bypass-redis"
	Static      = "static"
	PassThrough = "pass-through"
)

// For names the switch of a kind for one cache, or with "" for all caches.
func For(kind, cache string) string {
	if cache == "" {
		return kind
	}
	return kind + ":" + cache
}

// Split undoes [For].
func Split(name string) (kind, cache string) {
	kind, cache, _ = strings.Cut(name, ":")
	return kind, cache
}

// Label names a switch at the start of a sentence.
func Label(name string) string {
	kind, cache := Split(name)
	switch {
	case cache != "":
		return "The " + kind + " switch for " + cache
	case kind == Static, kind == PassThrough:
		return "The " + kind + " switch for all caches"
	}
	return "The " + kind + " switch"
}
