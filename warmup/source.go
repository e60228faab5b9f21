package warmup

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// Source names the keys to warm, most wanted first. It is read anew for each run.
type Source struct {
	kind string
	name string // for people; empty if the kind says all that is known
	// remote sources are worth another try when they fail.
	remote bool
	// lines is set for a key file, and learned for keys that the cache itself has collected.
	lines, learned bool
	read           func(ctx context.Context, cache tiered.Handle, to sink) error
}

func (s Source) isZero() bool { return s.read == nil }

// maxNameLength is how many characters of a source's name are kept.
const maxNameLength = 100

// Named returns the source under a name for [Progress.SourceName] and the log, such as that of an uploaded
// file. The name is cut to 100 characters, and any that cannot be printed are replaced.
func (s Source) Named(name string) Source {
	s.name = strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf("%.*s", maxNameLength, strings.TrimSpace(name)))
	return s
}

// describe returns [Progress.SourceName].
func (s Source) describe(configured bool) string {
	switch {
	case configured && s.name != "":
		return "the configured source (" + s.name + ")"
	case configured:
		return "the configured source"
	case s.name != "":
		return s.name
	case s.kind == "iterator":
		return "an iterator"
	}
	return "a list of keys"
}

// key is one item of a source.
type key struct {
	text string
	line int
	err  error // why it is no key
}

// sink takes what a source reads.
type sink struct {
	total func(int)
	key   func(key) (more bool)
}

// Slice is a fixed list of keys, which it copies.
func Slice[K comparable, V any](cache *tiered.Cache[K, V], keys []K) Source {
	keys = slices.Clone(keys)
	return Source{kind: "slice", read: func(_ context.Context, _ tiered.Handle, to sink) error {
		to.total(len(keys))
		for i, k := range keys {
			if text, err := cache.FormatKey(k); !to.key(key{text, i + 1, err}) {
				break
			}
		}
		return nil
	}}
}

// Seq streams keys from an iterator, such as the rows of a query, which should
// end when its context does. An error before the first key is retried; a later
// one fails the run, once the keys before it are warm.
func Seq[K comparable, V any](cache *tiered.Cache[K, V], keys func(context.Context) iter.Seq2[K, error]) Source {
	return Source{kind: "iterator", remote: true, read: func(ctx context.Context, _ tiered.Handle, to sink) error {
		position := 0
		for k, err := range keys(ctx) {
			if err != nil {
				return err
			}
			position++
			if text, err := cache.FormatKey(k); !to.key(key{text, position, err}) {
				break
			}
		}
		return nil
	}}
}

// maxLocalHot bounds what [Hot] takes from this instance.
const maxLocalHot = 50_000

// Hot is the learned hot set: the keys that the fleet's instances have last
// shared through Redis, or failing that, those that this one has read most.
func Hot() Source {
	return Source{kind: "hot", name: "hot keys", learned: true, remote: true, read: func(ctx context.Context, cache tiered.Handle, to sink) error {
		hot, err := plumbing.CacheOf(cache).FleetHotKeys(ctx)
		if len(hot) == 0 && !errors.Is(err, tiered.ErrClosed) {
			hot = plumbing.CacheOf(cache).HotKeys(maxLocalHot)
		}
		if len(hot) == 0 {
			return err
		}
		sendHot(hot, to)
		return nil
	}}
}

func localHot(limit int) Source {
	return Source{kind: "hot", name: "hot keys", learned: true, read: func(_ context.Context, cache tiered.Handle, to sink) error {
		sendHot(plumbing.CacheOf(cache).HotKeys(limit), to)
		return nil
	}}
}

func sendHot(hot []plumbing.HotKey, to sink) {
	to.total(len(hot))
	for i, k := range hot {
		if !to.key(key{text: k.Key, line: i + 1}) {
			return
		}
	}
}
