package keyfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// ErrUnrelated marks a line of a listing that is not an entry of the cache. A listing
// of a whole Redis always has some, so they are passed over and are no fault.
var ErrUnrelated = errors.New("is a Redis key, but not of this cache")

var (
	// numbering is what redis-cli puts before an item of a list on a terminal. SCAN's list is nested.
	numbering = regexp.MustCompile(`^(\d+\) +)+`)
	// fleetKey matches what follows the prefix in any cache's entry, and in the fleet's control keys.
	fleetKey = regexp.MustCompile(`^(@[\w.-]+:|#\{|#[a-z]+\d*[:{])`)
)

// Cache says where a cache's entries are in Redis. One without Redis has no Prefix.
type Cache struct{ Prefix, Name string }

// Resolve handles a line that is a Redis key, bare or as redis-cli shows it on a terminal. The Redis key of one of this
// cache's entries is replaced by the cache's key, and other Redis keys get [ErrUnrelated]. Any other line is left as it
// is.
func (c Cache) Resolve(line Line) Line {
	if c.Prefix == "" {
		return line
	}
	redisKey, numbered := unquote(line.Text)
	rest, ofFleet := strings.CutPrefix(redisKey, c.Prefix+":")
	switch key, ofCache := strings.CutPrefix(rest, "@"+c.Name+":"); {
	case ofFleet && ofCache:
		line.Text = key
	case numbered, ofFleet && fleetKey.MatchString(rest):
		line.Text = redisKey
		line.Err = fmt.Errorf("%.100q %w, whose keys match %s:@%s:*", redisKey, ErrUnrelated, c.Prefix, c.Name)
	}
	return line
}

// unquote undoes what redis-cli does to a string on a terminal. Its escapes are all Go's too.
func unquote(text string) (bare string, numbered bool) {
	if !strings.HasSuffix(text, `"`) {
		return text, false
	}
	number := numbering.FindString(text)
	bare, err := strconv.Unquote(text[len(number):])
	if err != nil {
		return text, false
	}
	return bare, number != ""
}
