package recovery

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/fleet"
)

func TestDecide(t *testing.T) {
	type change = func(*facts)
	var (
		restored = func(f *facts) { f.server, f.cursor = "new", changelog.Lost }
		emptied  = func(f *facts) { f.server, f.cursor, f.epoch, f.cause = "new", changelog.Gone, 8, causeEmpty }
		measured = func(f *facts) { f.loss = &loss{remembered: true} }
	)
	for _, c := range []struct {
		name    string
		changes []change
		action  action
		cause   cause
	}{
		{"all is well", nil, carryOn, ""},
		{"the log was trimmed", []change{func(f *facts) { f.cursor = changelog.Gone }}, carryOn, ""},
		{"a restart kept everything", []change{func(f *facts) { f.server = "new" }}, carryOn, ""},
		{"another instance began an epoch", []change{func(f *facts) { f.epoch, f.cause, f.cursor = 8, "evicted", changelog.Gone }}, carryOn, ""},
		{"the first contact is with an empty Redis", []change{emptied, func(f *facts) { f.knownEpoch = 0 }}, carryOn, ""},
		{"a recovery is under way", []change{func(f *facts) { f.recovering, f.joined = true, true }}, carryOn, ""},
		{"an epoch answered the loss that we saw", []change{func(f *facts) { f.recovering, f.epoch = true, 8 }}, carryOn, ""},

		{"a backup was restored", []change{restored}, measure, ""},
		{"and we remember what it lacks", []change{restored, measured}, replay, ""},
		{"only our last append is lost", []change{measured, func(f *facts) { f.lastAppend = changelog.Lost }}, replay, ""},
		{"Redis restarted empty", []change{emptied, measured}, replay, ""},
		{"and another instance has noticed", []change{emptied, measured, func(f *facts) { f.open = openRecovery{id: "1-0", emptiedEpoch: 7} }}, replay, ""},
		{"the fork is before we joined", []change{restored, func(f *facts) { f.loss = &loss{fork: -1, remembered: true} }}, replay, ""},

		{"we have forgotten lost writes", []change{restored, func(f *facts) { f.loss = &loss{} }}, newEpoch, causeForgotten},
		{"an instance was joining", []change{restored, func(f *facts) { f.rosterHolds = false }}, newEpoch, causeMembers},
		{"a loss during our recovery", []change{restored, func(f *facts) { f.recovering, f.joined = true, true }}, newEpoch, causeAgain},
		{"a loss after we were done", []change{restored, func(f *facts) { f.open.done = true }}, newEpoch, causeAgain},
		{"our joining is lost", []change{func(f *facts) { f.joining = changelog.Lost }}, newEpoch, causeAgain},
		{"the loss that we saw has vanished", []change{func(f *facts) { f.recovering = true }}, newEpoch, causeAgain},
		{"empty after an older history", []change{emptied, func(f *facts) { f.rewound = true }}, newEpoch, causeAgain},
		{"an older history after empty", []change{restored, func(f *facts) { f.open.emptiedEpoch = 6 }}, newEpoch, causeAgain},
		{"empty without a restart", []change{emptied, func(f *facts) { f.server = "old" }}, newEpoch, causeFlushed},
		{"empty, and no id now", []change{emptied, func(f *facts) { f.server = "" }}, newEpoch, causeNoInfo},
		{"empty, and no id before", []change{emptied, func(f *facts) { f.knownServer = "" }}, newEpoch, causeNoInfo},
		{"no fork and no id", []change{restored, func(f *facts) { f.server, f.loss = "", &loss{fork: -1, remembered: true} }}, newEpoch, causeNoInfo},
		{"empty, and the others have finished", []change{emptied, func(f *facts) { f.cause = causeReplayed }}, newEpoch, causeLate},
		{"empty twice", []change{emptied, func(f *facts) { f.open = openRecovery{id: "1-0", emptiedEpoch: 6} }}, newEpoch, causeLate},
		{"a write lost after another's epoch", []change{restored, func(f *facts) { f.epoch = 8 }}, newEpoch, causeLate},
		{"empty after a long outage", []change{emptied, func(f *facts) { f.sinceVerified = 31 * time.Second }}, newEpoch, causeAway},
	} {
		f := facts{
			epoch: 7, knownEpoch: 7, server: "old", knownServer: "old", rosterHolds: true, sinceVerified: time.Second,
			cursor: changelog.Kept, lastAppend: changelog.Kept, joining: changelog.Kept,
		}
		for _, change := range c.changes {
			change(&f)
		}
		if action, cause := decide(f); action != c.action || cause != c.cause {
			t.Errorf("%s: got action %d (%s), want %d (%s)", c.name, action, cause, c.action, c.cause)
		}
	}
}

func TestDecideShard(t *testing.T) {
	on := func(server string, stored checkpoint) shardState {
		return shardState{server: server, checkpoint: stored}
	}
	for _, c := range []struct {
		name  string
		facts shardFacts
		want  action
	}{
		{"the master is the same", shardFacts{shardState: on("a", checkpoint{server: "a"}), knownServer: "a"}, carryOn},
		{"a new fleet", shardFacts{shardState: on("a", checkpoint{})}, beginCheckpoint},
		{"the checkpoint came with a slot", shardFacts{shardState: on("a", checkpoint{server: "b"}), knownServer: "a"}, beginCheckpoint},
		{"it restarted empty", shardFacts{shardState: shardState{server: "b", empty: true}, knownServer: "a", changed: true}, beginCheckpoint},
		{"a replica was promoted", shardFacts{shardState: on("b", checkpoint{server: "a"}), knownServer: "a", changed: true}, replay},
		{"before we started", shardFacts{shardState: on("b", checkpoint{server: "a"})}, replay},
		{"and has no checkpoint", shardFacts{shardState: on("b", checkpoint{}), knownServer: "a", changed: true}, replay},
		{"and has a newcomer's", shardFacts{shardState: on("b", checkpoint{server: "b"}), knownServer: "a", changed: true}, replay},
		{"and another has replayed", shardFacts{shardState: on("b", checkpoint{server: "b", replayed: true}), knownServer: "a", changed: true}, carryOn},
		{"no id shows whose replay that was", shardFacts{shardState: on("-", checkpoint{server: "-", replayed: true}), knownServer: "-", changed: true}, replay},
		{"another is replaying", shardFacts{shardState: on("b", checkpoint{server: "a", replayer: "x"}), replayerBusy: true}, awaitReplay},
		{"and has died", shardFacts{shardState: on("b", checkpoint{server: "b", replayer: "x"})}, replay},
		{"the master has a successor", shardFacts{shardState: on("a", checkpoint{server: "a"}), knownServer: "a", replaced: true}, refuseMaster},
	} {
		if got := decideShard(c.facts); got != c.want {
			t.Errorf("%s: got action %d, want %d", c.name, got, c.want)
		}
	}
}

func TestDecideAwaited(t *testing.T) {
	const soon, late = time.Second, fleet.ReturnWait + time.Millisecond
	one := func(name string, reason fleet.Reason, waited time.Duration) []fleet.Awaited {
		return []fleet.Awaited{{Name: name, Reason: reason, For: waited}}
	}
	for _, c := range []struct {
		name   string
		facts  awaitedFacts
		action action
		cause  cause
	}{
		{"all is well", awaitedFacts{newcomer: true}, carryOn, ""},
		{"a silence was no outage", awaitedFacts{awaited: one("b", fleet.Silent, late), newcomer: true}, carryOn, ""},
		{"an instance may yet return", awaitedFacts{awaited: one("b", fleet.Outage, soon)}, carryOn, ""},
		{"and we never saw this Redis", awaitedFacts{awaited: one("b", fleet.Outage, soon), newcomer: true}, awaitReturn, ""},
		{"it has not returned", awaitedFacts{awaited: one("b", fleet.Outage, late)}, newEpoch, causeVanished},
		{"but a recovery is open", awaitedFacts{awaited: one("b", fleet.Outage, late), recoveryOpen: true}, carryOn, ""},
		{"we are the late one", awaitedFacts{awaited: one("a", fleet.Outage, late)}, carryOn, ""},
		{"an instance is sending its outbox", awaitedFacts{awaited: one("b", fleet.Unsent, soon), newcomer: true}, carryOn, ""},
		{"and has gone", awaitedFacts{awaited: one("b", fleet.Unsent, late)}, newEpoch, causeUnsent},
		{"nobody saw the restart", awaitedFacts{awaited: one(fleet.Nobody, fleet.Outage, 0), newcomer: true}, newEpoch, causeRestarted},
		{"one may return, and one has gone", awaitedFacts{awaited: append(one("b", fleet.Outage, soon), one("c", fleet.Unsent, late)...), newcomer: true}, newEpoch, causeUnsent},
	} {
		c.facts.instance = "a"
		if action, cause := decideAwaited(c.facts); action != c.action || cause != c.cause {
			t.Errorf("%s: got action %d (%s), want %d (%s)", c.name, action, cause, c.action, c.cause)
		}
	}
}
