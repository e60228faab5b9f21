package l2

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// When Redis has lost writes, the instances that notice open a recovery in the shared state. Nobody reads from
// Redis until every instance that may have written has replayed its lost writes. A witness is an instance that
// read the log from where Redis's history parts from ours: it knows who those instances are, and has heard all
// the writes of any others. If completeness cannot be shown, a new epoch begins instead.

const (
	// recoveryPatience is how long the others are waited for. It covers go-redis's pause between dials and ours between probes.
	recoveryPatience = 5 * time.Second
	// emptyOverlap is how far an instance may have lagged behind when Redis restarted empty, and keep its L1.
	emptyOverlap = time.Second
	forkPage     = 256
)

var recoverScript = newScript("audit", "recover")

// recovery is this instance's part in making good a loss.
type recovery struct {
	active            atomic.Bool
	owed              atomic.Pointer[[]logEntry] // lost writes that we have yet to replay
	replays, replayed atomic.Uint64
	participation     // guarded by follower.mu
}

type participation struct {
	rewound bool       // we have seen Redis with an older history
	emptied bool       // it had restarted empty
	id      string     // of the recovery that we have joined
	joined  checkpoint // shows that Redis still has our joining
	endsAt  string     // once it has ended, an entry that follows all its replays
}

// recoveryRecord is the shared state's field recovery1. Its id is empty if no recovery is open.
type recoveryRecord struct {
	id string
	// After an empty restart: the epoch that it ended, and the entry after which writes are replayed.
	emptiedEpoch uint64
	from         string
	done         bool // this instance has done its part
}

func parseRecovery(epoch uint64, field, instance string) recoveryRecord {
	words := strings.Fields(field)
	if len(words) < 5 || transport.Number(words[0]) != epoch {
		return recoveryRecord{}
	}
	return recoveryRecord{words[1], transport.Number(words[3]), words[4], slices.Contains(words[5:], "d:"+instance+"=")}
}

// recovering reports whether Redis may hold values that lost writes had replaced.
func (s *Store) recovering() bool { return s.recovery.active.Load() }

func (s *Store) cameBackEmpty(found *survey) bool {
	known := s.history.epoch.Load()
	return known != 0 && found.epoch > known && (found.cause == causeEmpty || found.cause == causeReplayed)
}

func (s *Store) showsLoss(found *survey) bool {
	// A loss that was seen and is not there now was seen on another master.
	unanswered := s.recovering() && s.recovery.id == "" && found.epoch == s.history.epoch.Load()
	return found.cursor == lost || found.own == lost || found.joined == lost || unanswered || s.cameBackEmpty(found)
}

// joinRecovery answers a loss, and opens the recovery if this instance is the first.
func (s *Store) joinRecovery(found *survey) error {
	s.recovery.active.Store(true)
	why := s.obstacle(found)
	s.recovery.rewound = s.recovery.rewound || !s.cameBackEmpty(found)
	if why != "" {
		return s.disown(found, why)
	}
	l, err := s.measureLoss(found)
	if err != nil {
		return err
	}
	if l.obstacle != "" {
		return s.disown(found, l.obstacle)
	}

	f := &s.follower
	claims := l.claims(s.instance, f.roster.names)
	fields, err := s.runOnLog(recoverScript, append(s.auditArgs(found.server, l.fork), "join", found.epoch, found.recovery.id,
		transport.Millis(recoveryPatience), l.emptiedEpoch, l.from, l.witness,
		strings.Join(f.roster.names, " "), strings.Join(slices.Compact(slices.Sorted(maps.Values(claims))), " "))...)
	if err != nil || len(fields) < 5 {
		return err
	}
	s.history.setEpoch(found.epoch) // an empty restart's, which leaves L1 as it is
	s.recovery.id, s.recovery.emptied = fields[0], l.emptiedEpoch != 0
	s.recovery.joined = logEntry{id: fields[1], message: recoveryMessage}.checkpoint(found.epoch, found.server)
	s.history.unread.drop(found.ownSequence, "")
	// Values that were read before the loss was noticed may be the replaced ones.
	s.forget(slices.Concat(l.heard, l.own))
	if owed := l.share(s.instance, claims, strings.Fields(fields[2])); len(owed) > 0 {
		s.recovery.owed.Store(&owed)
		s.outbox.signal()
	}
	s.resume(found, l, logEntry{id: fields[3], message: fields[4]})
	return nil
}

// obstacle returns the reason, if there is one at sight, why a replay would not be complete.
func (s *Store) obstacle(found *survey) cause {
	f, r := &s.follower, &s.recovery
	empty, known := s.cameBackEmpty(found), s.history.epoch.Load()
	switch {
	case r.id != "", found.recovery.done, empty && r.rewound, !empty && found.cursor != lost && found.own != lost:
		return causeAgain
	case empty && (found.server == "" || f.position().server == ""):
		return causeNoInfo
	case empty && found.server == f.position().server:
		return causeFlushed
	case empty && (found.cause == causeReplayed || found.recovery.id != "" && found.recovery.emptiedEpoch != known):
		return causeLate
	case empty && time.Since(f.verifiedAt) > memberLife:
		return causeAway
	case !empty && found.epoch != known:
		return causeLate
	case !empty && found.recovery.emptiedEpoch != 0:
		return causeAgain
	case !f.roster.holdsAfter(f.position().id):
		return causeMembers
	}
	return ""
}

// resume moves the cursor to the history that Redis has now, whose first entry is oldest.
func (s *Store) resume(found *survey, l loss, oldest logEntry) {
	f := &s.follower
	switch {
	case l.emptiedEpoch != 0:
		if l.lagged || !strings.HasPrefix(oldest.message, "e "+strconv.FormatUint(found.epoch, 10)+" ") {
			s.missed(oldest.id)
		}
		f.journal.restart(false, oldest)
	case l.forkIndex >= 0:
		f.journal.cutAfter(l.forkIndex)
	default:
		s.missed(found.tip.id)
		f.journal.restart(false, found.tip)
	}
	f.roster.outdated = true
	s.moved(found.server)
}

// followRecovery does this instance's part in an open recovery, and ends it here once the replays have been read.
func (s *Store) followRecovery(found *survey) (settled bool, err error) {
	r, open := &s.recovery, found.recovery
	switch {
	case open.id != "":
		r.active.Store(true)
		if r.endsAt = ""; r.id != open.id {
			r.id, r.joined = open.id, logEntry{id: open.id, message: recoveryMessage}.checkpoint(found.epoch, found.server)
		}
		if open.done || r.owed.Load() != nil {
			return true, nil
		}
		args := s.auditArgs(found.server, s.follower.position(), s.history.unread.last().checkpoint, r.joined)
		_, err = s.runOnLog(recoverScript, append(args, "done", found.epoch, open.id)...)
		return false, err
	case r.id == "" || r.owed.Load() != nil:
		return true, nil
	case r.endsAt == "":
		r.endsAt = found.tip.id
	}
	if idBefore(s.follower.position().id, r.endsAt) {
		s.follower.heartbeatAt = time.Time{}
		return true, nil
	}
	emptied := r.emptied
	s.endRecovery()
	s.logger.Warn("Redis lost writes; the instances have replayed them", "empty", emptied)
	if emptied {
		s.history.losses.Add(1)
	}
	r.replays.Add(1)
	return true, nil
}

// endRecovery needs follower.mu.
func (s *Store) endRecovery() {
	s.recovery.participation = participation{}
	s.recovery.owed.Store(nil)
	s.recovery.active.Store(false)
	s.outbox.signal()
}

// disown gives up on a replay, and has a new epoch answer for all that was found lost.
func (s *Store) disown(found *survey, why cause) error {
	begun, err := s.beginEpoch(found.epoch, why, s.recovery.rewound)
	if begun {
		s.history.unread.drop(found.ownSequence, "")
		if found.cursor != kept {
			s.follower.cursor.Store(&checkpoint{}) // the next heartbeat starts afresh
			s.follower.roster.outdated = true
		}
	}
	return err
}

// beginEpoch makes sure of an epoch later than the given one. It needs follower.mu.
func (s *Store) beginEpoch(after uint64, why cause, rewound bool) (begun bool, err error) {
	fields, err := s.runOnLog(recoverScript, append(s.auditArgs(""), "disown", after, string(why), rewound)...)
	if err != nil || len(fields) < 3 {
		return false, err
	}
	epoch := transport.Number(fields[0])
	s.adoptEpoch(epoch, transport.Number(fields[1]), causeOf(fields[2]))
	return true, nil
}
