package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/logqueue"
)

const (
	// logEvery is how often one kind of warning, or a failed load, is logged for one cache.
	logEvery = time.Minute
	// logWait lets a warning reach the log before the call that caused it returns, if the logger is quick.
	logWait = 20 * time.Millisecond
)

// Warning says that a cache does less than its settings suggest. docs/operating.md lists the kinds.
type Warning struct {
	// Kind is a fixed name, such as "lossy-key".
	Kind string `json:"kind"`
	// Message names the cache, what is wrong, and the remedy.
	Message string `json:"message"`
	// Count is how often it has happened, and LastAt the last time.
	Count  uint64    `json:"count"`
	LastAt time.Time `json:"last_at"`
}

type warningKind struct{ name, problem, remedy string }

var (
	warnExpiredOnArrival = &warningKind{"expired-on-arrival", "has loaded a value that had expired when its load ended, so the next read loads it again",
		"Make TTL longer than a load takes, and check what TTLOf and Expiry return."}
	warnTooLarge = &warningKind{"too-large", "has a value that is larger than all of L1, so L1 does not keep it",
		"Raise MaxBytes, or check what Cost returns."}
	warnUnstorable = &warningKind{"unstorable", "has a value that cannot be cached, so each read of it reaches the database",
		"Make the value smaller or less deep."}
	warnAltered = &warningKind{"altered-value", "has a value that Redis would not give back the same, so each instance loads it for itself",
		"Export the field, give it a concrete type, give its type an Equal method if the difference does not matter, or set another Codec."}
	warnLossyKey = &warningKind{"lossy-key", "was given a key that its text does not lead back to, so each read of it reaches the database",
		"Give the key type a MarshalText that leaves nothing out, or an Equal method if it normalises on purpose."}
	warnUnaskedKey = &warningKind{"unasked-key", "got a key from LoadMany that it had not asked for, so the rows missing from that batch are not taken for absent",
		"Return each row under the key as it was given."}
	warnBuiltOnStandIn = &warningKind{"built-on-stand-in", "has a loader that was answered with a stale value or a fallback, so its result is not stored as fresh",
		"See to the cache that it read."}
	warnOutdatedLoad = &warningKind{"outdated-load", "has loaded a row older than the version that it knows, and has not stored it",
		"Check that Version only grows, and how far the database replica lags."}
	warnRedisFull = &warningKind{"redis-full", "has loaded a value that Redis had no memory for, so each instance loads it for itself",
		"Raise maxmemory, or choose a maxmemory-policy that evicts."}
	warnWrongEntry = &warningKind{"wrong-entry", "had an entry that differed from the database, which the audit has invalidated",
		"Find what writes this row without telling the cache."}
)

// warnings are those of one cache, with its last load error.
type warnings struct {
	cache    string
	logger   *slog.Logger
	queue    *logqueue.Queue
	counters *counters
	fitsL1   func(size int64) bool

	mu        sync.Mutex // guards the rest
	byKind    map[*warningKind]*warning
	lastError error
	failedAt  time.Time
	loggedAt  time.Time // of a failed load
}

type warning struct {
	Warning
	loggedAt time.Time
}

// add counts a warning. key and detail may be empty.
func (w *warnings) add(kind *warningKind, key string, detail error) {
	count, due := w.count(kind)
	if !due {
		return
	}
	message := w.message(kind, detail)
	w.mu.Lock()
	w.byKind[kind].Message = message
	w.mu.Unlock()

	attrs := []slog.Attr{slog.String("warning", kind.name), slog.Uint64("count", count)}
	if key != "" {
		attrs = append(attrs, slog.String("key", fmt.Sprintf("%.100s", key)))
	}
	w.logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	w.queue.Flush(logWait)
}

func (w *warnings) message(kind *warningKind, detail error) string {
	message := "Cache " + w.cache + " " + kind.problem
	if detail != nil {
		message += " (" + oneLine(detail) + ")"
	}
	return message + ". " + kind.remedy
}

func (w *warnings) count(kind *warningKind) (count uint64, due bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	one := w.byKind[kind]
	if one == nil {
		if w.byKind == nil {
			w.byKind = map[*warningKind]*warning{}
		}
		one = &warning{Warning: Warning{Kind: kind.name, Message: w.message(kind, nil)}}
		w.byKind[kind] = one
	}
	one.Count++
	one.LastAt = time.Now()
	return one.Count, logDue(&one.loggedAt, one.LastAt)
}

func logDue(last *time.Time, now time.Time) bool {
	if !last.IsZero() && now.Sub(*last) < logEvery {
		return false
	}
	*last = now
	return true
}

// checkValue warns of a value that the tiers will not keep. err is from drafting its entry.
func (w *warnings) checkValue(key string, size int64, err error) {
	switch {
	case err == nil:
		w.checkSize(key, size)
	case entry.StaysLocal(err):
		w.add(warnAltered, key, err)
		w.checkSize(key, size)
	case errors.Is(err, ErrInvalidTag):
		w.counters.unstorable.Add(1)
		w.add(warnInvalidTags, key, err)
	default:
		w.counters.unstorable.Add(1)
		w.add(warnUnstorable, key, err)
	}
}

func (w *warnings) checkSize(key string, size int64) {
	if !w.fitsL1(size) {
		w.add(warnTooLarge, key, nil)
	}
}

// loadFailed keeps and logs an error that a stand-in may hide from every caller.
func (w *warnings) loadFailed(err error) {
	w.mu.Lock()
	w.lastError, w.failedAt = err, time.Now()
	due := logDue(&w.loggedAt, w.failedAt)
	w.mu.Unlock()
	if due {
		w.logger.Warn("A load failed; others within a minute are only counted", "error", err)
	}
}

func (w *warnings) lastLoadError() (message string, at time.Time) {
	w.mu.Lock()
	err, at := w.lastError, w.failedAt
	w.mu.Unlock()
	if err == nil {
		return "", at
	}
	return oneLine(err), at
}

func (w *warnings) list() []Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	list := make([]Warning, 0, len(w.byKind))
	for _, one := range w.byKind {
		list = append(list, one.Warning)
	}
	slices.SortFunc(list, func(a, b Warning) int { return cmp.Compare(a.Kind, b.Kind) })
	return list
}

var lineBreak = regexp.MustCompile(`\s*\n\s*`)

// oneLine joins an error's lines, since pgx gives the cause of a failed connection on the later ones. It leaves out the stack of a panic.
func oneLine(err error) string {
	text, _, _ := strings.Cut(err.Error(), "\ngoroutine ")
	return fmt.Sprintf("%.500s", lineBreak.ReplaceAllString(text, " "))
}
