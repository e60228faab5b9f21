package recovery

import (
	"cmp"
	"time"

	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/fleet"
)

// cause says why an epoch began. Redis stores the word, so that every instance can log the reason.
type cause string

const (
	causeEmpty     cause = "empty"    // Redis has restarted empty
	causeReplayed  cause = "replayed" // and the recovery from that has ended
	causeFlushed   cause = "flushed"
	causeForgotten cause = "forgotten"
	causeMembers   cause = "members"
	causeAgain     cause = "again"
	causeLate      cause = "late"
	causeAway      cause = "away"
	causeNoInfo    cause = "noinfo"
	causeShard     cause = "shard"
	causeVanished  cause = "vanished"
	causeUnsent    cause = "unsent"
	causeRestarted cause = "restarted"
)

// explanations has the words of the scripts too.
var explanations = map[cause]string{
	"evicted":      "the log or the shared state was evicted or deleted",
	"epoch":        "Redis went back to before the last epoch",
	"absent":       "an instance that may have written did not replay its writes in time; it may have died",
	"unwitnessed":  "no instance's memory of the log covers all that Redis lost",
	causeFlushed:   "Redis was flushed",
	causeForgotten: "an instance's memory of the log does not reach back to what Redis kept",
	causeMembers:   "instances were joining or leaving, so not all writers are known",
	causeAgain:     "Redis lost writes again before the first loss was made good",
	causeLate:      "an instance came with lost writes after the others had settled the loss",
	causeAway:      "Redis came back empty after too long to be sure who else has written",
	causeNoInfo:    "INFO is not allowed or has no master_replid, so a restart cannot be told from a trimmed or flushed log",
	causeShard:     "a Cluster shard has another master, and the log does not show what that one lacks",
	causeVanished:  "an instance did not come back after an outage of Redis, and may have had writes that Redis lacks",
	causeUnsent:    "an instance has closed or died while it could not send its writes",
	causeRestarted: "Redis restarted or failed over while no instance was running, so it may have older data",
}

func (c cause) String() string { return cmp.Or(explanations[c], string(c)) }

// action is what a decision orders.
type action uint8

const (
	carryOn         action = iota // nothing is lost
	measure                       // find what is lost, and decide again
	replay                        // send the lost writes again
	newEpoch                      // make misses of all entries, since a replay could not be shown to be complete
	awaitReplay                   // another instance is replaying for the shard
	awaitReturn                   // read nothing from Redis until the instances that knew it before its outage have checked it
	refuseMaster                  // the shard's master has been replaced
	beginCheckpoint               // the shard can have lost nothing, but has no checkpoint of its own master's
)

// facts is all that decide goes by.
type facts struct {
	// What a heartbeat has found in Redis. The verdicts are on our cursor, our last append and our joining of a recovery.
	epoch                       uint64
	cause                       cause
	server                      string
	cursor, lastAppend, joining changelog.Verdict
	open                        openRecovery

	// What this instance knew before.
	knownEpoch    uint64
	knownServer   string
	recovering    bool // it has seen a loss that is not made good yet
	joined        bool // and takes part in the recovery from it
	rewound       bool // and that loss was of an older history, not of an empty restart
	sinceVerified time.Duration
	rosterHolds   bool // it knows all who may have written after its cursor

	loss *loss // nil until measured
}

// emptied reports whether Redis has restarted empty since we last saw it: it has a later epoch that began for that
// cause, whether or not the others have replayed since. A known epoch of 0 means that we never saw it.
func (f facts) emptied() bool {
	return f.knownEpoch != 0 && f.epoch > f.knownEpoch && (f.cause == causeEmpty || f.cause == causeReplayed)
}

// decide says what to do about the state of the log's shard.
func decide(f facts) (action, cause) {
	emptied, wentBack := f.emptied(), f.cursor == changelog.Lost || f.lastAppend == changelog.Lost
	// A loss that we saw, could not answer, and no longer see was on a master that has since been replaced in its turn.
	unanswered := f.recovering && !f.joined && f.epoch == f.knownEpoch
	switch {
	case !emptied && !wentBack && !unanswered && f.joining != changelog.Lost:
		return carryOn, ""
	case f.joined, f.open.done, emptied && f.rewound, !emptied && !wentBack: // the first loss's replays may be lost too
		return newEpoch, causeAgain
	case emptied && (f.server == "" || f.knownServer == ""): // a restart cannot be told from a flush
		return newEpoch, causeNoInfo
	case emptied && f.server == f.knownServer: // whoever flushed Redis may want L1 emptied too
		return newEpoch, causeFlushed
	case emptied && (f.cause == causeReplayed || f.open.id != "" && f.open.emptiedEpoch != f.knownEpoch): // no recovery waits for us
		return newEpoch, causeLate
	case emptied && f.sinceVerified > fleet.MemberLife: // instances may have joined and written that we never heard of
		return newEpoch, causeAway
	case !emptied && f.epoch != f.knownEpoch: // we wrote to a replaced master after that epoch began
		return newEpoch, causeLate
	case !emptied && f.open.emptiedEpoch != 0: // the open recovery is from another loss
		return newEpoch, causeAgain
	case !f.rosterHolds:
		return newEpoch, causeMembers
	case f.loss == nil:
		return measure, ""
	case f.loss.fork < 0 && f.server == "": // the log may only have been trimmed
		return newEpoch, causeNoInfo
	case !f.loss.remembered:
		return newEpoch, causeForgotten
	}
	return replay, ""
}

// awaitedFacts is all that decideAwaited goes by.
type awaitedFacts struct {
	awaited      []fleet.Awaited
	instance     string // our own name
	newcomer     bool   // we have never used this Redis, so we cannot tell whether it has lost writes
	recoveryOpen bool
}

// decideAwaited says what to do about the instances that may have writes which Redis lacks.
func decideAwaited(f awaitedFacts) (next action, why cause) {
	for _, a := range f.awaited {
		switch overdue := a.For > fleet.ReturnWait; {
		case a.Name == f.instance, a.Reason == fleet.Silent:
		case f.recoveryOpen: // it has a deadline of its own, and a later roster than Redis may have
		case a.Name == fleet.Nobody:
			return newEpoch, causeRestarted
		case overdue && a.Reason == fleet.Unsent:
			return newEpoch, causeUnsent
		case overdue:
			return newEpoch, causeVanished
		case f.newcomer && a.Reason == fleet.Outage:
			next = awaitReturn
		}
	}
	return next, ""
}

// shardFacts is all that decideShard goes by.
type shardFacts struct {
	shardState
	knownServer string // the master that we last found to have all of the shard's writes, if any
	changed     bool   // the shard's slots may have had another master since
	replaced    bool   // another instance has found that this master has a successor
	// replayerBusy is set if another instance has claimed the replay, and has not had it for too long.
	replayerBusy bool
}

// decideShard says what to do before a Cluster shard without the log is read.
func decideShard(f shardFacts) action {
	switch cp := f.checkpoint; {
	case f.replaced:
		return refuseMaster
	case f.replayerBusy:
		return awaitReplay
	case cp.replayer != "":
		return replay
	case cp.server == f.server && (!f.changed || cp.replayed && f.server != unknownServer):
		return carryOn
	case f.empty, !f.changed && (cp.server == "" || f.knownServer == f.server):
		return beginCheckpoint
	}
	return replay
}
