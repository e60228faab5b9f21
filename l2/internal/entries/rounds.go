package entries

import (
	"context"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Each write voids its key's lease, so leases cannot keep the loads of a key that is written all the time apart. Such a key
// is loaded in rounds, one at a time in the fleet, which no write touches. A round's result goes to those who had asked
// before the round began. It is then as new as a load of their own would be, whatever was written, so rounds need not
// be atomic with the entry, and may be on another shard. Whenever they cannot be used, a claim goes on without them.

var roundScript = transport.NewScript(transport.Lua(lua, "round"))

func (c *Cache) roundCommand(action, key string, tick wire.Tick, args ...any) transport.Command {
	return roundScript.On([]string{c.sideKey("rounds1") + ":" + key}, append([]any{action, c.all.asker, uint64(tick)}, args...)...)
}

// awaitRounds replies to those of the contended claims at indexes that have an answer to take or a load to wait for.
// For the others it tries to begin a round. It returns the indexes of the claims that are to go on to
// take a lease, and the rounds that it has begun, by index.
func (c *Cache) awaitRounds(ctx context.Context, attempt *wire.Attempt, claims []wire.Claim, indexes []int, offer leaseOffer,
	replies []wire.Reply,
) (rest []int, begun map[int]string) {
	var contended []int
	var commands []transport.Command
	for _, i := range indexes {
		if claim := claims[i]; claim.Asked != 0 {
			contended = append(contended, i)
			commands = append(commands, c.acquisition(claim, offer.withoutLease()), c.roundCommand("ask", claim.Key, claim.Asked, uint64(claim.Wanted)))
		}
	}
	if len(contended) == 0 {
		return indexes, nil
	}
	errs := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true, ReplyBytes: c.sizes.expected(c.sizes.usuallyLarge())})
	settled := map[int]bool{}
	var idle, large []int
	for n, i := range contended {
		reply := &replies[i]
		if err := errs.At(2 * n); err != nil {
			*reply, settled[i] = unavailable(err), true
			continue
		}
		var letter byte
		var text string
		if errs.At(2*n+1) == nil {
			letter, text, _ = verdict(commands[2*n+1])
		}
		var isLarge bool
		if *reply, isLarge = c.examineAcquisition(commands[2*n], claims[i], offer); isLarge {
			large = append(large, i)
		}
		switch held := reply.Outcome == wire.Busy; {
		case letter == replyEntry && !isLarge && takeResult(reply, text):
		case isLarge, reply.Outcome == wire.Hit, reply.Outcome == wire.Unavailable, reply.Seen != nil, reply.Corrupt:
		case letter == replyBusy:
			*reply = wire.Reply{Outcome: wire.Busy}
		case held && (!claims[i].Impatient || letter != replyNothing):
		default:
			if *reply = (wire.Reply{}); letter == replyNothing {
				idle = append(idle, i)
			}
			continue
		}
		settled[i] = true
	}
	c.fetchLarge(ctx, attempt, large, func(i int) string { return claims[i].Key }, replies)
	begun = c.beginRounds(ctx, attempt, claims, idle, offer.nonce, func(i int) { replies[i], settled[i] = wire.Reply{Outcome: wire.Busy}, true })
	for _, i := range indexes {
		if !settled[i] {
			rest = append(rest, i)
		}
	}
	return rest, begun
}

// takeResult adds a round's result to a reply, and reports false if it is damaged.
func takeResult(reply *wire.Reply, text string) bool {
	digits, body, _ := strings.Cut(text, " ")
	asked, badTick := strconv.ParseUint(digits, 10, 64)
	entry, badBody := entryformat.DecodeBody([]byte(body))
	if badTick != nil || badBody != nil {
		return false
	}
	reply.Result = &wire.RoundResult{Entry: entry, Asked: wire.Tick(asked)}
	return true
}

// beginRounds tries to begin a round for each of the claims at indexes, and calls lost where another has been quicker.
func (c *Cache) beginRounds(ctx context.Context, attempt *wire.Attempt, claims []wire.Claim, indexes []int, nonce string, lost func(i int)) map[int]string {
	if len(indexes) == 0 {
		return nil
	}
	commands := make([]transport.Command, len(indexes))
	for n, i := range indexes {
		commands[n] = c.roundCommand("begin", claims[i].Key, claims[i].Asked, nonce, transport.Millis(c.all.roundLife))
	}
	errs, begun := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true}), map[int]string{}
	for n, i := range indexes {
		if errs.At(n) != nil {
			continue
		}
		switch letter, round, _ := verdict(commands[n]); letter {
		case replyLease:
			begun[i] = round
		case replyBusy:
			lost(i)
		}
	}
	return begun
}

// grantRounds gives the rounds that have begun to the claims that will load, and ends those whose claims have found an entry after all.
func (c *Cache) grantRounds(claims []wire.Claim, begun map[int]string, replies []wire.Reply) {
	for i, round := range begun {
		if reply := &replies[i]; reply.Outcome == wire.Lease || reply.Outcome == wire.Busy {
			reply.Grant.Key, reply.Grant.Round = claims[i].Key, round
		} else {
			c.t.Post(c.roundCommand("end", claims[i].Key, claims[i].Asked, round, ""))
		}
	}
}
