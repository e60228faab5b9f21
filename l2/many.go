package l2

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Starting a script costs Redis several times what a plain key's work does, so keys that are expected
// to be absent share one. It handles the plain case alone, and leaves any other key to that key's own script.
const (
	keysPerScript = 100
	// maxSharedBody keeps a script's values few enough bytes to travel with the small ones.
	maxSharedBody = transport.LargeValue / 8
)

// claimAbsent takes the leases of the claims at places whose keys do not exist. It leaves the
// other replies as they are, unless Redis does not answer.
func (sp *Space) claimAbsent(ctx context.Context, budget *wire.Budget, claims []wire.Claim, places []int, offer leaseOffer, replies []wire.Reply) {
	places = slices.DeleteFunc(slices.Clone(places), func(i int) bool { return !claims[i].ExpectAbsent })
	if len(places) < 2 || !sp.store.t.OneServer() {
		return
	}
	groups := slices.Collect(slices.Chunk(places, keysPerScript))
	commands := make([]transport.Command, len(groups))
	for n, group := range groups {
		keys := make([]string, len(group))
		for j, i := range group {
			keys[j] = sp.keyPrefix + claims[i].Key
		}
		commands[n] = acquireManyScript.On(keys, offer.generation, offer.nonce, transport.Millis(offer.life))
	}
	errs := sp.store.t.Send(ctx, budget, transport.Request{Commands: commands, Reads: true})
	for n, group := range groups {
		if errs != nil && errs[n] != nil {
			for _, i := range group {
				replies[i] = unavailable(errs[n])
			}
		} else if text, _ := commands[n].Text(); len(text) > len(group) {
			token, verdicts := text[:len(text)-len(group)], text[len(text)-len(group):]
			for j, i := range group {
				if verdicts[j] == replyLease {
					grant := wire.Grant{Key: claims[i].Key, Token: token, Generation: offer.generation, WasAbsent: true}
					replies[i] = wire.Reply{Outcome: wire.Lease, Grant: grant}
				}
			}
		}
	}
}

// leaseOffer is what the claims of one request ask for.
type leaseOffer struct {
	nonce      string
	generation uint64
	life       time.Duration
}

// fillAbsent stores small values under the leases of claimAbsent, and returns the places of the fills that are left.
func (sp *Space) fillAbsent(budget *wire.Budget, fills []wire.Fill, outcomes []wire.FillOutcome) (left []int) {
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
			keys[j], args = sp.keyPrefix+fills[i].Key, appendFill(args, fills[i].Token, fills[i].Generation, fills[i].Value)
		}
		commands[n] = fillManyScript.On(keys, args...)
	}
	errs := sp.store.doAnyway(budget, commands...)
	for n, group := range groups {
		if errs != nil && errs[n] != nil {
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
