// Package batch hands queued work to a few workers, as much at a time as has piled up.
package batch

import "context"

// Serve passes what arrives on queue to run, until ctx ends. It never waits for
// a batch to fill, so a lone item is not delayed. A batch stops growing once
// its weight has reached limit.
func Serve[T any](ctx context.Context, queue <-chan T, limit int, weight func(T) int, run func([]T)) {
	var items []T
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-queue:
			items = append(items, first)
		}
	gather:
		for total := weight(items[0]); total < limit; {
			select {
			case item := <-queue:
				items = append(items, item)
				total += weight(item)
			default:
				break gather
			}
		}
		run(items)
		clear(items)
		items = items[:0]
	}
}
