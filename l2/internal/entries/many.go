package entries

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Starting a script costs Redis several times what the work on one key does. So keys that are expected to be absent, as in a
// warm-up, share a script. It deals only with keys that really are absent, and each other key then gets its own script.
const (
	keysPerScript = 100
	// maxSharedBody is the largest value that shares a script, which must stay below transport.LargeValue as a whole.
	maxSharedBody = transport.LargeValue / 8
)

var acquireManyScript, fillManyScript = entryScript("acquire_many"), entryScript("fill_many")

// claimAbsent takes the leases of the claims at indexes whose keys do not exist. It leaves the
// other replies as they are, unless Redis does not answer.
func (c *Cache) claimAbsent(ctx context.Context, attempt *wire.Attempt, claims []wire.Claim, indexes []int, offer leaseOffer, replies []wire.Reply) {
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool { return !claims[i].ExpectAbsent })
	if len(indexes) < 2 || !c.t.OneServer() {
		return
	}
	groups := slices.Collect(slices.Chunk(indexes, keysPerScript))
	commands := make([]transport.Command, len(groups))
	for n, group := range groups {
		keys := make([]string, len(group))
		for j, i := range group {
			keys[j] = c.keyPrefix + claims[i].Key
		}
		commands[n] = acquireManyScript.On(keys, offer.generation, offer.nonce, offer.millis)
	}
	errs := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true})
	for n, group := range groups {
		if errs.At(n) != nil {
			for _, i := range group {
				replies[i] = unavailable(errs[n])
			}
		} else if text, _ := commands[n].Text(); len(text) > len(group) {
			leaseID, verdicts := text[:len(text)-len(group)], text[len(text)-len(group):]
			for j, i := range group {
				if verdicts[j] == replyLease {
					grant := wire.Grant{Key: claims[i].Key, ID: leaseID, Generation: offer.generation, WasAbsent: true}
					replies[i] = wire.Reply{Outcome: wire.Lease, Grant: grant}
				}
			}
		}
	}
}

// fillAbsent stores small values under the leases of claimAbsent, and returns the indexes of the fills that are left.
func (c *Cache) fillAbsent(attempt *wire.Attempt, fills []wire.Fill, outcomes []wire.FillOutcome) (left []int) {
	var groups [][]int
	bytes := 0
	for i, fill := range fills {
		if !fill.WasAbsent || fill.Value == nil || len(fill.Value.Body) > maxSharedBody {
			left = append(left, i)
			continue
		}
		if len(groups) == 0 || len(groups[len(groups)-1]) == keysPerScript || bytes > transport.LargeValue/2 {
			groups, bytes = append(groups, nil), 0
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], i)
		bytes += len(fill.Key) + len(fill.Value.Body)
	}
	if len(groups) == 0 {
		return left
	}
	commands := make([]transport.Command, len(groups))
	for n, group := range groups {
		keys, args := make([]string, len(group)), make([]any, 0, 5*len(group))
		for j, i := range group {
			keys[j], args = c.keyPrefix+fills[i].Key, appendFill(args, fills[i].Grant, fills[i].Value)
		}
		commands[n] = fillManyScript.On(keys, args...)
	}
	errs := c.sendFills(attempt, commands)
	for n, group := range groups {
		if errs.At(n) != nil {
			continue
		}
		verdicts, _ := commands[n].Text()
		for j, i := range group {
			if j < len(verdicts) && verdicts[j] == replyStored {
				outcomes[i] = wire.Stored
			} else {
				left = append(left, i)
			}
		}
	}
	return left
}
