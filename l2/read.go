package l2

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

// Lookup reads keys in one round trip, and large values in a second. Each key is a Hit, a Miss or Unavailable.
func (sp *Space) Lookup(ctx context.Context, budget *wire.Budget, keys []string) []wire.Reply {
	replies, whole := make([]wire.Reply, len(keys)), sp.sizes.usuallyLarge()
	commands := make([]command, 0, len(keys))
	for i, key := range keys {
		if replies[i] = sp.screen(budget, key); replies[i].Err != nil {
			continue
		}
		if whole {
			commands = append(commands, plain("get", sp.keyPrefix+key))
		} else {
			commands = append(commands, plain("getrange", sp.keyPrefix+key, 0, largeValue))
		}
	}
	var large []int
	sp.ask(ctx, budget, request{commands: commands, replyBytes: sp.sizes.expected(whole)}, replies, func(i int, get command) wire.Reply {
		if data, _ := get.Val().(string); !whole && len(data) > largeValue {
			large = append(large, i)
			return wire.Reply{}
		}
		return sp.examineGet(get)
	})
	sp.fetchLarge(ctx, budget, large, func(i int) string { return keys[i] }, replies)
	return replies
}

// Claim tries for each key's lease in one round trip. In place of the lease it
// may find an entry that the caller has not seen, which is a Hit or, if unusable, a Miss.
func (sp *Space) Claim(ctx context.Context, budget *wire.Budget, claims []wire.Claim, life time.Duration) []wire.Reply {
	nonce, generation := newNonce(), sp.generation()
	replies := make([]wire.Reply, len(claims))
	var asked, large []int
	for i, claim := range claims {
		if replies[i] = sp.screen(budget, claim.Key); replies[i].Err == nil {
			asked = append(asked, i)
		}
	}
	sp.claimAbsent(ctx, budget, claims, asked, leaseOffer{nonce, generation, life}, replies)
	var commands []command
	for _, i := range asked {
		if replies[i].Outcome == wire.Miss {
			commands = append(commands, acquireScript.on(sp.keys(claims[i].Key), generation, nonce, millis(life), claims[i].Seen, largeValue))
		}
	}
	sp.ask(ctx, budget, request{commands: commands, replyBytes: sp.sizes.expected(false)}, replies, func(i int, acquire command) wire.Reply {
		switch verdict, rest, err := acquire.verdict(); {
		case verdict == replyLease:
			return wire.Reply{Outcome: wire.Lease, Grant: wire.Grant{Key: claims[i].Key, Token: rest, Generation: generation}}
		case verdict == replyCorrupt:
			return wire.Reply{Corrupt: true}
		case verdict == replyEntry && len(rest) > largeValue:
			large = append(large, i)
			return wire.Reply{}
		case verdict == replyEntry:
			return sp.examine(rest)
		case verdict == replyBusy:
			return wire.Reply{Outcome: wire.Busy, Holder: rest}
		default:
			return unavailable(err)
		}
	})
	var releases []command // leases may be granted yet, and others would wait them out
	for _, i := range asked {
		if err := replies[i].Err; err != nil && !isReply(err) && !errors.Is(err, wire.ErrBacklog) {
			releases = append(releases, releaseScript.on(sp.keys(claims[i].Key), nonce))
		}
	}
	sp.store.post(releases...)
	sp.fetchLarge(ctx, budget, large, func(i int) string { return claims[i].Key }, replies)
	return replies
}

// fetchLarge reads in full the values of which only the start has come, for the replies at the given places.
func (sp *Space) fetchLarge(ctx context.Context, budget *wire.Budget, places []int, key func(int) string, replies []wire.Reply) {
	if len(places) == 0 {
		return
	}
	commands, fetched := make([]command, len(places)), make([]wire.Reply, len(places))
	for n, i := range places {
		commands[n] = plain("get", sp.keyPrefix+key(i))
	}
	sp.ask(ctx, budget, request{commands: commands, replyBytes: sp.sizes.expected(true)}, fetched, func(_ int, get command) wire.Reply {
		return sp.examineGet(get)
	})
	for n, i := range places {
		replies[i] = fetched[n]
	}
}

// Hold keeps extending leases until stop is called. One that is lost all the same shows in Commit.
func (sp *Space) Hold(leases []wire.Grant, life time.Duration) (stop func()) {
	if len(leases) == 0 {
		return func() {}
	}
	var mu sync.Mutex // guards timer, which is nil once stopped
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(life/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		commands := make([]command, len(leases))
		for i, lease := range leases {
			commands[i] = renewScript.on(sp.keys(lease.Key), lease.Token, millis(life))
		}
		sp.store.post(commands...)
		timer.Reset(life / 3)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// Commit ends leases in one round trip, and stores the values that come with them.
func (sp *Space) Commit(budget *wire.Budget, fills []wire.Fill) []wire.FillOutcome {
	if len(fills) == 0 {
		return nil
	}
	if sp.store.board.Bypass.Load() {
		fills = slices.Clone(fills)
		for i := range fills {
			fills[i].Value = nil
		}
	}
	outcomes := slices.Repeat([]wire.FillOutcome{wire.Unknown}, len(fills))
	left := sp.fillAbsent(budget, fills, outcomes)
	commands := make([]command, len(left))
	for n, i := range left {
		if fill := fills[i]; fill.Value == nil {
			commands[n] = releaseScript.on(sp.keys(fill.Key), fill.Token)
		} else {
			commands[n] = sp.fillCommand(fill.Key, fill.Token, fill.Generation, fill.Value)
		}
	}
	errs := sp.store.doEachAnyway(budget, commands...)
	for n, c := range commands {
		if (errs == nil || errs[n] == nil) && c.script == fillScript {
			outcomes[left[n]] = fillOutcome(c)
		}
	}
	return outcomes
}

func (sp *Space) fillCommand(key, token string, generation uint64, v *wire.Value) command {
	return fillScript.on(sp.keys(key), appendFill(make([]any, 0, 5), token, generation, v)...)
}

func appendFill(args []any, token string, generation uint64, v *wire.Value) []any {
	return append(args, token, generation, v.Mark.String(), millis(v.Keep), v.Body)
}

func fillOutcome(fill command) wire.FillOutcome {
	switch verdict, _, err := fill.verdict(); {
	case redis.IsOOMError(err):
		return wire.Refused
	case err != nil:
		return wire.Unknown
	case verdict == replyStored:
		return wire.Stored
	case verdict == replyOutdated:
		return wire.Outdated
	}
	return wire.Lost
}

func unavailable(cause error) wire.Reply { return wire.Reply{Outcome: wire.Unavailable, Err: cause} }

// screen returns Unavailable if Redis may not be asked for the key.
func (sp *Space) screen(budget *wire.Budget, key string) wire.Reply {
	switch {
	case sp.store.board.Bypass.Load():
		return unavailable(errBypassed)
	case sp.store.spent(budget):
		return unavailable(errTimeout)
	case sp.awaitsWrite(key):
		return unavailable(errUnsent)
	}
	return wire.Reply{}
}

// ask runs a command for each reply that is still a Miss, and has read turn them into those replies.
func (sp *Space) ask(ctx context.Context, budget *wire.Budget, r request, replies []wire.Reply, read func(i int, c command) wire.Reply) {
	r.reads = true
	errs, n := sp.store.perform(ctx, budget, r), 0
	for i := range replies {
		if replies[i].Outcome != wire.Miss {
			continue
		}
		if errs != nil && errs[n] != nil {
			replies[i] = unavailable(errs[n])
		} else {
			replies[i] = read(i, r.commands[n])
		}
		n++
	}
}

func (sp *Space) examineGet(get command) wire.Reply {
	switch data, err := get.Text(); {
	case err == nil && data != "":
		return sp.examine(data)
	case err == nil, errors.Is(err, redis.Nil), wrongType(err): // GETRANGE gives an empty string for no key
		return wire.Reply{Corrupt: err != nil && wrongType(err)}
	default:
		return unavailable(err)
	}
}

func (sp *Space) examine(text string) wire.Reply {
	data := unsafe.Slice(unsafe.StringData(text), len(text)) // the reply is ours alone, as in redis.StringCmd.Bytes
	sp.sizes.observe(len(data))
	entry, generation, err := record.Decode(data)
	reply := wire.Reply{Seen: record.Stamp(data), Corrupt: errors.Is(err, record.ErrCorrupt)}
	if err == nil && generation >= sp.generation() {
		reply.Outcome, reply.Entry = wire.Hit, &entry
	}
	return reply
}
