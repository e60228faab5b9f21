package l2

import (
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// shedMagic starts a note and names the format's version.
	shedMagic = "ts1"
	// shedNotes bounds what a flood of shed keys leaves in Redis. Keys that share a note count more often.
	shedNotes = 1 << 18
)

// FirstToShed notes for life that the keys were shed, and reports whether any of
// them is news to the fleet. Without Redis they are: each instance loads for itself then.
func (sp *Space) FirstToShed(budget *wire.Budget, keys []string, life time.Duration) bool {
	if !sp.Readable() || sp.store.spent(budget) {
		return true
	}
	commands := make([]transport.Command, len(keys))
	for i, key := range keys {
		digest := crc32.ChecksumIEEE([]byte(key))
		note := sp.store.cfg.Prefix + ":#shed:" + sp.name + ":" + strconv.Itoa(int(digest%shedNotes))
		commands[i] = shedScript.On([]string{note}, shedMagic+strconv.FormatUint(uint64(digest), 10), transport.Millis(life))
	}
	return sp.store.t.Send(sp.store.t.Life, budget, transport.Request{Commands: commands}).First() != nil ||
		slices.ContainsFunc(commands, func(c transport.Command) bool { return c.Val() != int64(0) })
}
