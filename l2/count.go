package l2

import (
	"context"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Count returns for how many of the keys Redis holds a value, of any age. It does not fetch the values.
func (sp *Space) Count(ctx context.Context, keys []string) (n int, err error) {
	peeks := make([]transport.Command, len(keys))
	for i, key := range keys {
		peeks[i] = transport.Plain("getrange", sp.keyPrefix+key, 0, record.PeekSize-1)
	}
	if err := sp.store.t.Do(ctx, peeks...).First(); err != nil {
		return 0, err
	}
	for _, peek := range peeks {
		start, err := peek.Text()
		if err != nil && !transport.IsWrongType(err) {
			return 0, err
		}
		if record.HasValue(start) {
			n++
		}
	}
	return n, nil
}
