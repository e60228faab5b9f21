package main

import (
	"fmt"
	"io"

	"github.com/tiercache/tiercache/internal/keyfile"
)

// tally counts what became of the lines or arguments, and reports that to the user.
type tally struct {
	noun  string // "key" or "tag"
	place string // "line" or "argument"

	sent, invalid, unrelated   int
	firstValid, firstUnrelated keyfile.Line
	// had counts the sent keys for which Redis had a value. If counting failed, uncounted is the error.
	had       int
	uncounted error
}

func (t *tally) read() int { return t.sent + t.invalid + t.unrelated }

func (t *tally) describe(line keyfile.Line) string {
	return fmt.Sprintf("%s %d: %v", t.place, line.Number, line.Err)
}

// hadNone reports whether Redis had a value for none of the keys. That is not a failure, since most changed rows are
// not cached. It is worth a hint, though: any text is a valid string key, so nothing else shows that the file was the
// wrong one.
func (t *tally) hadNone() bool { return t.had == 0 && t.uncounted == nil }

func (t *tally) example() string {
	return fmt.Sprintf("That is normal if none was cached. As a check, %s %d was read as the key %.100q.", t.place, t.firstValid.Number, t.firstValid.Text)
}

func (t *tally) printTags(out io.Writer) {
	fmt.Fprintf(out, "Invalidated %s in all caches.\n", count(t.sent, t.noun))
}

func (t *tally) printKeys(out io.Writer, cache string) {
	fmt.Fprintf(out, "Invalidated %s of %s. ", count(t.sent, t.noun), cache)
	switch {
	case t.uncounted != nil:
		fmt.Fprintf(out, "Redis could not say how many it had: %v\n", t.uncounted)
	case t.hadNone():
		fmt.Fprintf(out, "Redis had a value for none.\n%s\n", t.example())
	default:
		fmt.Fprintf(out, "Redis had a value for %d.\n", t.had)
	}
	if t.unrelated > 0 {
		fmt.Fprintf(out, "Passed over %s, such as %.100q.\n", count(t.unrelated, "unrelated Redis key"), t.firstUnrelated.Text)
	}
}

// failure returns why the command fails although Redis has confirmed all that it was sent.
func (t *tally) failure() error {
	switch {
	case t.invalid > 0:
		return fmt.Errorf("skipped %s", count(t.invalid, "invalid "+t.noun))
	case t.sent == 0:
		return fmt.Errorf("found no key of this cache; %s", t.describe(t.firstUnrelated))
	}
	return nil
}

// wrongFile is the error when no line of the first thousand was valid. Invalid lines have been shown already.
func (t *tally) wrongFile() error {
	return fmt.Errorf("stopped after the first %d %ss: %w", t.read(), t.place, t.failure())
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
