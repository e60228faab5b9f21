package entries

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

var (
	acquireScript = entryScript("acquire")

	errBypassed = errors.New("redis is bypassed")
	errUnsent   = errors.New("redis has yet to get a write of this key")
)

// Lookup reads keys in one round trip, and large values in a second. Each key is a Hit, a Miss or Unavailable.
func (c *Cache) Lookup(ctx context.Context, attempt *wire.Attempt, keys []string) []wire.Reply {
	replies, whole := make([]wire.Reply, len(keys)), c.sizes.usuallyLarge()
	commands := make([]transport.Command, 0, len(keys))
	for i, key := range keys {
		switch replies[i] = c.screen(attempt, key); {
		case replies[i].Err != nil:
		case whole:
			commands = append(commands, transport.Plain("get", c.keyPrefix+key))
		default:
			commands = append(commands, transport.Plain("getrange", c.keyPrefix+key, 0, transport.LargeValue))
		}
	}
	var large []int
	c.ask(ctx, attempt, commands, whole, replies, func(i int, get transport.Command) wire.Reply {
		if data, _ := get.Val().(string); !whole && len(data) > transport.LargeValue {
			large = append(large, i)
			return wire.Reply{}
		}
		return c.examineGet(get)
	})
	c.fetchLarge(ctx, attempt, large, func(i int) string { return keys[i] }, replies)
	return replies
}

// leaseOffer is what the claims of one request ask for. Redis makes a lease's id by adding digits to the nonce.
type leaseOffer struct {
	nonce      string
	generation uint64
	millis     int64
}

// withoutLease is the offer of a claim that only looks.
func (o leaseOffer) withoutLease() leaseOffer {
	o.millis = 0
	return o
}

func newNonce() string { return strconv.FormatUint(1e11+rand.Uint64N(9e11), 10) }

// Claim tries for each key's lease in one round trip. In place of the lease it
// may find an entry that the caller has not seen, which is a Hit or, if unusable, a Miss.
// A contended key waits for its round first.
func (c *Cache) Claim(ctx context.Context, attempt *wire.Attempt, claims []wire.Claim, life time.Duration) []wire.Reply {
	offer, replies := leaseOffer{newNonce(), c.Floor(), transport.Millis(life)}, make([]wire.Reply, len(claims))
	asked, large := make([]int, 0, len(claims)), []int(nil)
	for i, claim := range claims {
		if replies[i] = c.screen(attempt, claim.Key); replies[i].Err == nil {
			asked = append(asked, i)
		}
	}
	asked, rounds := c.awaitRounds(ctx, attempt, claims, asked, offer, replies)
	c.claimAbsent(ctx, attempt, claims, asked, offer, replies)
	var commands, releases []transport.Command
	for _, i := range asked {
		if attempt.TimedOut && replies[i].Outcome == wire.Miss {
			replies[i] = unavailable(transport.ErrTimeout)
		} else if replies[i].Outcome == wire.Miss {
			commands = append(commands, c.acquisition(claims[i], offer))
		}
	}
	errs, n := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true, ReplyBytes: c.sizes.expected(false)}), 0
	for _, i := range asked {
		if replies[i].Outcome != wire.Miss {
			continue
		}
		var isLarge bool
		if err := errs.At(n); err != nil {
			replies[i] = unavailable(err)
		} else if replies[i], isLarge = c.examineAcquisition(commands[n], claims[i], offer); isLarge {
			large = append(large, i)
		}
		n++
	}
	c.grantRounds(claims, rounds, replies)
	// A claim whose reply never came may be granted yet, and others would then wait for its lease to run out.
	for _, i := range asked {
		if err := replies[i].Err; err != nil && !transport.IsReply(err) && !errors.Is(err, wire.ErrBacklog) {
			releases = append(releases, releaseScript.On(c.keys(claims[i].Key), offer.nonce))
		}
	}
	c.t.Post(releases...)
	c.fetchLarge(ctx, attempt, large, func(i int) string { return claims[i].Key }, replies)
	return replies
}

func (c *Cache) acquisition(claim wire.Claim, offer leaseOffer) transport.Command {
	return acquireScript.On(c.keys(claim.Key), offer.generation, offer.nonce, offer.millis, claim.Seen, transport.LargeValue)
}

// examineAcquisition reads the reply to an acquisition. large is set if that has only the start of an entry.
func (c *Cache) examineAcquisition(acquire transport.Command, claim wire.Claim, offer leaseOffer) (reply wire.Reply, large bool) {
	switch letter, rest, err := verdict(acquire); letter {
	case replyLease:
		id, settles := cutMark(rest)
		return wire.Reply{Outcome: wire.Lease, Grant: wire.Grant{Key: claim.Key, ID: id, Generation: offer.generation}, Settles: settles}, false
	case replyCorrupt, replyNothing:
		return wire.Reply{Corrupt: letter == replyCorrupt}, false
	case replyEntry:
		if len(rest) > transport.LargeValue {
			return wire.Reply{}, true
		}
		return c.examine(rest), false
	case replyBusy:
		id, settles := cutMark(rest)
		return wire.Reply{Outcome: wire.Busy, Holder: id, Writing: strings.HasPrefix(id, writerMark), Settles: settles}, false
	default:
		return unavailable(err), false
	}
}

// fetchLarge reads in full the values of which only the start has come, for the replies at the given indexes.
func (c *Cache) fetchLarge(ctx context.Context, attempt *wire.Attempt, indexes []int, key func(int) string, replies []wire.Reply) {
	if len(indexes) == 0 {
		return
	}
	commands, fetched := make([]transport.Command, len(indexes)), make([]wire.Reply, len(indexes))
	for n, i := range indexes {
		commands[n] = transport.Plain("get", c.keyPrefix+key(i))
	}
	c.ask(ctx, attempt, commands, true, fetched, func(_ int, get transport.Command) wire.Reply { return c.examineGet(get) })
	for n, i := range indexes {
		replies[i] = fetched[n]
	}
}

// Count returns for how many of the keys Redis holds a value, of any age. It does not fetch the values.
func (c *Cache) Count(ctx context.Context, keys []string) (n int, err error) {
	peeks := make([]transport.Command, len(keys))
	for i, key := range keys {
		peeks[i] = transport.Plain("getrange", c.keyPrefix+key, 0, entryformat.PeekSize-1)
	}
	if err := c.t.Do(ctx, peeks...).First(); err != nil {
		return 0, err
	}
	for _, peek := range peeks {
		if start, err := peek.Text(); err != nil && !transport.IsWrongType(err) {
			return 0, err
		} else if entryformat.HasValue(start) {
			n++
		}
	}
	return n, nil
}

func unavailable(cause error) wire.Reply { return wire.Reply{Outcome: wire.Unavailable, Err: cause} }

// screen returns Unavailable if Redis may not be asked for the key, and otherwise a Miss.
func (c *Cache) screen(attempt *wire.Attempt, key string) wire.Reply {
	switch {
	case c.all.rules.Bypass.Load():
		return unavailable(errBypassed)
	case attempt.TimedOut:
		return unavailable(transport.ErrTimeout)
	case c.all.rules.Unsent(c.Name, key):
		return unavailable(errUnsent)
	}
	return wire.Reply{}
}

// ask sends commands, one for each of the replies that is still a Miss, and replaces those replies by what read
// makes of the commands. whole says that the commands ask for whole values that are likely to be large.
func (c *Cache) ask(ctx context.Context, attempt *wire.Attempt, commands []transport.Command, whole bool,
	replies []wire.Reply, read func(i int, c transport.Command) wire.Reply) {
	errs, n := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true, ReplyBytes: c.sizes.expected(whole)}), 0
	for i := range replies {
		if replies[i].Outcome != wire.Miss {
			continue
		}
		if err := errs.At(n); err != nil {
			replies[i] = unavailable(err)
		} else {
			replies[i] = read(i, commands[n])
		}
		n++
	}
}

func (c *Cache) examineGet(get transport.Command) wire.Reply {
	switch data, err := get.Text(); {
	case err == nil && data != "":
		return c.examine(data)
	case err == nil, errors.Is(err, redis.Nil), transport.IsWrongType(err): // GETRANGE gives an empty string for no key
		return wire.Reply{Corrupt: err != nil && transport.IsWrongType(err)}
	default:
		return unavailable(err)
	}
}

func (c *Cache) examine(text string) wire.Reply {
	data := unsafe.Slice(unsafe.StringData(text), len(text)) // the reply is ours alone, as in redis.StringCmd.Bytes
	c.sizes.observe(len(data))
	entry, generation, err := entryformat.Decode(data)
	reply := wire.Reply{Seen: entryformat.BodyStart(data), Corrupt: errors.Is(err, entryformat.ErrCorrupt)}
	if err == nil && generation >= c.Floor() {
		reply.Outcome, reply.Entry = wire.Hit, &entry
	}
	return reply
}
