package recovery

import (
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/l2/internal/changelog"
)

const (
	// emptyOverlap is how far an instance may have lagged behind when Redis restarted empty, and keep its L1.
	emptyOverlap = time.Second
	forkPage     = 256
)

// loss is what this instance remembers and Redis does not have.
type loss struct {
	records []changelog.Record // those that we had read, and then our own that we had not
	// fork is the tail's index of the record after which they come, or -1 if that is before the tail's start.
	fork int
	kept changelog.Position // the record at fork, if Redis has an older history
	// readFromFork is set if we read the log from the fork on, and so know all who may have written since.
	readFromFork bool
	// remembered is set if records has all our own lost writes, and nothing that this release cannot replay.
	remembered bool

	// If Redis restarted empty: the epoch that this ended, the record after which the
	// fleet replays, and whether we had not read as far as that.
	emptiedEpoch uint64
	from         string
	lagged       bool
}

func (r *Recovery) measure(c *changelog.Cursor, s *changelog.State, f facts) (l *loss, err error) {
	l = &loss{fork: len(c.Records) - 1, from: "-"}
	switch {
	case f.emptied():
		// An empty Redis has no old values. The replay is only for instances that had not yet read the last writes.
		if l.emptiedEpoch, l.from = f.knownEpoch, f.open.from; l.from == "" {
			overlap := changelog.ID{Millis: r.verified.Millis - uint64(emptyOverlap.Milliseconds())}
			l.from = c.Records[max(c.UpTo(overlap), 0)].ID.String()
		}
		from := changelog.ParseID(l.from)
		l.fork, l.lagged = c.UpTo(from), c.Last().ID.Before(from)
		l.readFromFork = l.fork >= 0 && !l.lagged
	case s.Cursor == changelog.Lost:
		if l.fork, err = r.findFork(&c.Tail); err != nil {
			return nil, err
		}
		if l.readFromFork = l.fork >= 0; l.readFromFork {
			l.kept = c.Records[l.fork].At(s.Epoch, s.Server)
		}
	default:
		l.kept = r.Log.Position()
	}
	// After an empty restart, even an append whose reply has come since the heartbeat is lost.
	own, complete := c.UnreadAppends(s, f.emptied())
	l.records = slices.Concat(c.Records[l.fork+1:], own)
	l.remembered = complete && (l.fork >= 0 || c.Whole) &&
		!slices.ContainsFunc(l.records, func(r changelog.Record) bool { return r.Kind == changelog.Unknown })
	return l, nil
}

// findFork returns the index of the tail's last record that Redis has, or -1.
func (r *Recovery) findFork(tail *changelog.Tail) (int, error) {
	for end := tail.Last().ID; ; {
		page, err := r.Log.Range("xrevrange", end.String(), tail.Records[0].ID.String(), forkPage)
		for _, record := range page {
			if tail.Has(record.At(0, "")) {
				return tail.UpTo(record.ID), nil
			}
		}
		if len(page) < forkPage {
			return -1, err
		}
		end = page[forkPage-1].ID
	}
}

// origin returns what stands for a write's writer, or for a Clear, which has none. It is empty for other records.
func origin(r changelog.Record) string {
	switch r.Kind {
	case changelog.Write:
		return r.Writer()
	case changelog.Clear:
		return fmt.Sprint(r.Generation, ":", r.Cache())
	}
	return ""
}

// claims is for the lost records that no instance on the roster will replay as its own: Clears, and the writes of instances
// that have left. It gives each origin a name. Redis lets the first instance that claims a name replay those records.
func (l *loss) claims(instance string, roster []string) map[string]string {
	claims := map[string]string{}
	for _, r := range l.records {
		switch from := origin(r); {
		case r.Kind == changelog.Clear:
			claims[from] = from
		case r.Kind == changelog.Write && from != instance && !slices.Contains(roster, from):
			// Others leave these writes to us only if we have read them all: from the fork to the same last one.
			if claims[from] = from + ":" + r.ID.String(); !l.readFromFork {
				claims[from] += ":" + instance
			}
		}
	}
	return claims
}

// toReplay returns the lost records that are this instance's to replay: its own, and those whose claims it has won.
func (l *loss) toReplay(instance string, claims map[string]string, won []string) []changelog.Record {
	slices.Sort(won)
	return slices.DeleteFunc(slices.Clone(l.records), func(r changelog.Record) bool {
		_, claimed := slices.BinarySearch(won, claims[origin(r)])
		return !claimed && origin(r) != instance
	})
}
