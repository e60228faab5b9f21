package outbox

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Terms returns what an instance that lacks the cache must know to delete its keys: how long it keeps tombstones, in ms.
func (o *Outbox) Terms(cache string) string {
	return strconv.FormatInt(o.caches.Named(cache).TombstoneMillis.Load(), 10)
}

// DeleteAs deletes keys for another instance, on that one's [Outbox.Terms], and logs them under the name writer.
// It returns nil once Redis has confirmed them all, and puts nothing in the outbox. The caller must drop the keys from L1.
func (o *Outbox) DeleteAs(writer, cache, terms string, keys []string) (first error) {
	w := o.Writer(cache)
	w.cache.TombstoneMillis.CompareAndSwap(0, int64(transport.Number(terms)))
	for some := range slices.Chunk(keys, transport.PipelineLength) {
		writes := make([]write, 0, len(some))
		for _, key := range some {
			writes = append(writes, write{key: key, writer: writer, deletion: w.cache.Deletion(key, entryformat.Version{}, true)})
		}
		failed, err := w.send(o.t.Life, writes, true)
		if first = cmp.Or(first, err); len(failed) == len(writes) {
			break
		}
	}
	return first
}

// ClearNow is [Writer.Clear] for another instance. It puts nothing in the outbox.
func (o *Outbox) ClearNow(cache string) error {
	return o.log.Append(o.t.Life, &changelog.Append{Clear: cache, Background: true})
}
