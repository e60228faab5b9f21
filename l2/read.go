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
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var (
	errBypassed = errors.New("redis is bypassed")
	errUnsent   = errors.New("redis has yet to get a write of this key")
)

// spent reports whether a silent Redis has cost the read its Timeout.
func (s *Store) spent(budget *wire.Budget) bool { return budget.Spent >= s.cfg.Timeout }

// doAnyway runs commands that are worth it even when there is no time left to wait for them.
func (s *Store) doAnyway(budget *wire.Budget, commands ...transport.Command) transport.Errors {
	if s.spent(budget) {
		s.t.Post(commands...)
		return slices.Repeat(transport.Errors{transport.ErrTimeout}, len(commands))
	}
	return s.t.Send(context.Background(), budget, transport.Request{Commands: commands})
}

// Lookup reads keys in one round trip, and large values in a second. Each key is a Hit, a Miss or Unavailable.
func (sp *Space) Lookup(ctx context.Context, budget *wire.Budget, keys []string) []wire.Reply {
	replies, whole := make([]wire.Reply, len(keys)), sp.sizes.usuallyLarge()
	commands := make([]transport.Command, 0, len(keys))
	for i, key := range keys {
		if replies[i] = sp.screen(budget, key); replies[i].Err != nil {
			continue
		}
		if whole {
			commands = append(commands, transport.Plain("get", sp.keyPrefix+key))
		} else {
			commands = append(commands, transport.Plain("getrange", sp.keyPrefix+key, 0, transport.LargeValue))
		}
	}
	var large []int
	sp.ask(ctx, budget, transport.Request{Commands: commands, ReplyBytes: sp.sizes.expected(whole)}, replies, func(i int, get transport.Command) wire.Reply {
		if data, _ := get.Val().(string); !whole && len(data) > transport.LargeValue {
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
	var commands []transport.Command
	for _, i := range asked {
		if replies[i].Outcome == wire.Miss {
			commands = append(commands, acquireScript.On(sp.keys(claims[i].Key), generation, nonce, transport.Millis(life), claims[i].Seen, transport.LargeValue))
		}
	}
	sp.ask(ctx, budget, transport.Request{Commands: commands, ReplyBytes: sp.sizes.expected(false)}, replies, func(i int, acquire transport.Command) wire.Reply {
		switch verdict, rest, err := verdictOf(acquire); {
		case verdict == replyLease:
			return wire.Reply{Outcome: wire.Lease, Grant: wire.Grant{Key: claims[i].Key, Token: rest, Generation: generation}}
		case verdict == replyCorrupt:
			return wire.Reply{Corrupt: true}
		case verdict == replyEntry && len(rest) > transport.LargeValue:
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
	var releases []transport.Command // leases may be granted yet, and others would wait them out
	for _, i := range asked {
		if err := replies[i].Err; err != nil && !transport.IsReply(err) && !errors.Is(err, wire.ErrBacklog) {
			releases = append(releases, releaseScript.On(sp.keys(claims[i].Key), nonce))
		}
	}
	sp.store.t.Post(releases...)
	sp.fetchLarge(ctx, budget, large, func(i int) string { return claims[i].Key }, replies)
	return replies
}

// fetchLarge reads in full the values of which only the start has come, for the replies at the given places.
func (sp *Space) fetchLarge(ctx context.Context, budget *wire.Budget, places []int, key func(int) string, replies []wire.Reply) {
	if len(places) == 0 {
		return
	}
	commands, fetched := make([]transport.Command, len(places)), make([]wire.Reply, len(places))
	for n, i := range places {
		commands[n] = transport.Plain("get", sp.keyPrefix+key(i))
	}
	sp.ask(ctx, budget, transport.Request{Commands: commands, ReplyBytes: sp.sizes.expected(true)}, fetched, func(_ int, get transport.Command) wire.Reply {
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
		commands := make([]transport.Command, len(leases))
		for i, lease := range leases {
			commands[i] = renewScript.On(sp.keys(lease.Key), lease.Token, transport.Millis(life))
		}
		sp.store.t.Post(commands...)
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
	commands := make([]transport.Command, len(left))
	for n, i := range left {
		if fill := fills[i]; fill.Value == nil {
			commands[n] = releaseScript.On(sp.keys(fill.Key), fill.Token)
		} else {
			commands[n] = sp.fillCommand(fill.Key, fill.Token, fill.Generation, fill.Value)
		}
	}
	errs := sp.store.doAnyway(budget, commands...)
	for n, c := range commands {
		if (errs == nil || errs[n] == nil) && fills[left[n]].Value != nil {
			outcomes[left[n]] = fillOutcome(c)
		}
	}
	return outcomes
}

func (sp *Space) fillCommand(key, token string, generation uint64, v *wire.Value) transport.Command {
	return fillScript.On(sp.keys(key), appendFill(make([]any, 0, 5), token, generation, v)...)
}

func appendFill(args []any, token string, generation uint64, v *wire.Value) []any {
	return append(args, token, generation, v.Mark.String(), transport.Millis(v.Keep), v.Body)
}

func fillOutcome(fill transport.Command) wire.FillOutcome {
	switch verdict, _, err := verdictOf(fill); {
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
		return unavailable(transport.ErrTimeout)
	case sp.awaitsWrite(key):
		return unavailable(errUnsent)
	}
	return wire.Reply{}
}

// ask runs a command for each reply that is still a Miss, and has read turn them into those replies.
func (sp *Space) ask(ctx context.Context, budget *wire.Budget, r transport.Request, replies []wire.Reply, read func(i int, c transport.Command) wire.Reply) {
	r.Reads = true
	errs, n := sp.store.t.Send(ctx, budget, r), 0
	for i := range replies {
		if replies[i].Outcome != wire.Miss {
			continue
		}
		if errs != nil && errs[n] != nil {
			replies[i] = unavailable(errs[n])
		} else {
			replies[i] = read(i, r.Commands[n])
		}
		n++
	}
}

func (sp *Space) examineGet(get transport.Command) wire.Reply {
	switch data, err := get.Text(); {
	case err == nil && data != "":
		return sp.examine(data)
	case err == nil, errors.Is(err, redis.Nil), transport.IsWrongType(err): // GETRANGE gives an empty string for no key
		return wire.Reply{Corrupt: err != nil && transport.IsWrongType(err)}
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
