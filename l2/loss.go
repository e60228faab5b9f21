package l2

import (
	"math"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// loss is what this instance remembers and Redis does not have.
type loss struct {
	heard, own []logEntry // from the journal, and from our appends that had not reached it
	witness    bool
	obstacle   cause // why it cannot be replayed, if so

	// If Redis has an older history: the last entry that it shares with the journal, whose index is -1 if there is none.
	fork      checkpoint
	forkIndex int

	// If it restarted empty: the recovery's terms, and whether we had not read as far as from.
	emptiedEpoch uint64
	from         string
	lagged       bool
}

// measureLoss needs follower.mu.
func (s *Store) measureLoss(found *survey) (loss, error) {
	f := &s.follower
	j := &f.journal
	l, lastOwn := loss{forkIndex: len(j.entries) - 1, from: "-"}, found.ownSequence
	switch {
	case s.cameBackEmpty(found):
		l.emptiedEpoch, l.from = s.history.epoch.Load(), found.recovery.from
		lastOwn = math.MaxUint64 // an append whose reply has come since the heartbeat is lost too
		if l.from == "" {
			overlap := strconv.FormatUint(f.verifiedMillis-uint64(transport.Millis(emptyOverlap)), 10) + "-0"
			l.from = j.entries[max(j.upTo(overlap), 0)].id
		}
		l.forkIndex, l.lagged = j.upTo(l.from), idBefore(j.last().id, l.from)
		l.witness = l.forkIndex >= 0 && !l.lagged
	case found.cursor == lost:
		var err error
		if l.forkIndex, err = s.findFork(); err != nil {
			return l, err
		}
		if l.witness = l.forkIndex >= 0; l.witness {
			l.fork = j.entries[l.forkIndex].checkpoint(found.epoch, found.server)
		}
	default:
		l.fork = f.position()
	}

	l.heard = slices.Clone(j.entries[l.forkIndex+1:])
	var complete bool
	l.own, complete = s.history.unread.beyond(j, lastOwn)
	switch {
	case l.forkIndex < 0 && found.server == "":
		l.obstacle = causeNoInfo
	case l.forkIndex < 0 && !j.whole, !complete, slices.ContainsFunc(l.heard, logEntry.unknown):
		l.obstacle = causeForgotten
	}
	return l, nil
}

func (e logEntry) unknown() bool {
	kind, _, _ := e.parts()
	return !slices.Contains([]string{"k", "c", "e", "w"}, kind)
}

// findFork returns the index of the journal's last entry that Redis has, or -1.
func (s *Store) findFork() (int, error) {
	j := &s.follower.journal
	for end := j.last().id; ; {
		page, err := s.readRange("xrevrange", end, j.entries[0].id, forkPage)
		for _, entry := range page {
			if i := j.find(entry); i >= 0 {
				return i, nil
			}
		}
		if len(page) < forkPage {
			return -1, err
		}
		end = page[forkPage-1].id
	}
}

// claims names the lost writes that no member will replay as its own: those of instances that have left, and
// Clears, which have no writer. It maps a writer, or a Clear's message, to a name under which one instance wins them all.
func (l loss) claims(instance string, members []string) map[string]string {
	claims := map[string]string{}
	for _, entry := range slices.Concat(l.heard, l.own) {
		switch kind, first, rest := entry.parts(); {
		case kind == "c":
			claims[entry.message] = first + ":" + rest
		case kind == "k" && first != instance && !slices.Contains(members, first):
			// Only a witness is sure to have heard them from the start.
			if claims[first] = first + ":" + entry.id; !l.witness {
				claims[first] += ":" + instance
			}
		}
	}
	return claims
}

// share returns the lost writes that are this instance's to replay.
func (l loss) share(instance string, claims map[string]string, won []string) []logEntry {
	slices.Sort(won)
	return slices.DeleteFunc(slices.Concat(l.heard, l.own), func(entry logEntry) bool {
		kind, subject, _ := entry.parts()
		if kind != "k" {
			subject = entry.message
		}
		_, ours := slices.BinarySearch(won, claims[subject])
		return !ours && subject != instance
	})
}
