package entries

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// writerMark starts the id of a lease that a write holds, and no other.
const writerMark = "0"

var (
	invalidateScript = entryScript("invalidate")
	markScript       = transport.NewScript(transport.Lua(lua, "leave_mark", "mark"))

	// InvalidateLua defines the functions invalidate and leaveMark, by which another script can run the commands that this file makes.
	InvalidateLua = transport.Lua(lua, "leave_mark") + "local function invalidate(KEYS, ARGV)\n" + invalidateScript.Source + "end\n"
)

// Deletion returns the command that removes a key's entry, voids its lease and leaves a mark.
// Unless forced, it changes nothing if Redis has a newer version.
func (c *Cache) Deletion(key string, version entryformat.Version, forced bool) transport.Command {
	switch settle := c.settleMillis.Load(); {
	case c.TombstoneMillis.Load() != 0:
		return c.invalidation(key, version, forced, "")
	case settle != 0:
		return markScript.On(c.keys(key), settle)
	}
	return transport.Plain("del", c.keyPrefix+key)
}

// DeletionWithLease is Deletion for a write that has a value to store, which [Cache.Replace] does next.
// A command that times out can still arrive later, so even a write stores its value only under a lease.
func (c *Cache) DeletionWithLease(key string, version entryformat.Version) transport.Command {
	return c.invalidation(key, version, false, writerMark+newNonce()[len(writerMark):])
}

func (c *Cache) invalidation(key string, version entryformat.Version, forced bool, nonce string) transport.Command {
	// A lease need only last until the fleet has been told and the value has arrived.
	leaseLife := transport.Millis(max(time.Second, 3*c.t.Config.Timeout))
	return invalidateScript.On(c.keys(key), c.Floor(), version.String(), forced, c.TombstoneMillis.Load(), nonce, leaseLife, c.settleMillis.Load())
}

// Outdated reports whether a deletion that Redis has answered changed nothing, because Redis has a newer version.
func Outdated(deletion transport.Command) bool { return deletion.Val() == string(replyOutdated) }

// Replace stores a value under the lease that a deletion has got, and reports whether another write came between the two.
// A full Redis may refuse the lease or the value. That is no error, since the old value is gone.
func (c *Cache) Replace(ctx context.Context, deletion transport.Command, key string, generation uint64, v *wire.Value) (overtaken bool, err error) {
	letter, leaseID, _ := verdict(deletion)
	if letter != replyLease {
		return false, nil
	}
	fill := c.fillCommand(wire.Grant{Key: key, ID: leaseID, Generation: generation}, v)
	if err := c.t.Do(ctx, fill).First(); err != nil {
		return false, err
	}
	outcome := fillOutcome(fill)
	return outcome == wire.Lost || outcome == wire.Outdated, nil
}
