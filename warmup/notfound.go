package warmup

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/keyfile"
)

// Any text is a valid string key, so only the lack of rows shows that a source is the wrong one.

var errWrongFile = fmt.Errorf("warmup: found nothing in the source's first %d lines", keyfile.TrialLines)

// onTrial reports whether the run has read a file's first lines and found none of their
// keys yet. It reads no further until it finds one, since the file may be the wrong one.
func (r *run) onTrial() bool {
	return r.source.lines && r.progress.Found == 0 && r.taken >= keyfile.TrialLines
}

// foundNothing reports whether the run fails because it has found none of its keys. An empty
// source is no failure, nor are hot keys whose rows have gone: the user has made no mistake.
func (r *run) foundNothing() bool {
	p := &r.progress
	return r.taken > 0 && p.Found == 0 && (!r.source.learned || p.Invalid == p.Done+p.Skipped)
}

// keepExample remembers the key to show if none is found. That is the first one that is not another cache's, or else the very first.
func (r *run) keepExample(k key) {
	if r.example.line == 0 || r.example.unrelated() && !k.unrelated() {
		r.example = k
	}
}

func (k key) unrelated() bool { return errors.Is(k.err, keyfile.ErrUnrelated) }

// whyNotFound is for a run in which no key was found and none failed.
func (k key) whyNotFound() string {
	if k.err != nil {
		return fmt.Sprintf("line %d: %v", k.line, k.err)
	}
	return fmt.Sprintf("line %d: %.100q has no row", k.line, k.text)
}
