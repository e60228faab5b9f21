package batch_test

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tiercache/tiercache/internal/batch"
)

func itself(weight int) int { return weight }

func send(queue *batch.Queue[int], item int) {
	queue.In <- item
	queue.Ring()
}

func TestServeTakesWhatHasPiledUpAndWaitsForNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := batch.NewQueue[int](10)
		for _, weight := range []int{1, 2, 3, 9, 1} {
			send(queue, weight)
		}
		var got [][]int
		go queue.Serve(t.Context(), 5, itself, func(items []int) { got = append(got, slices.Clone(items)) })
		synctest.Wait()
		if want := [][]int{{1, 2, 3}, {9}, {1}}; !reflect.DeepEqual(got, want) {
			t.Errorf("got batches %v, want %v", got, want)
		}
	})
}

func TestStuckWorkerHoldsUpNoLaterItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := batch.NewQueue[int](10)
		var taken atomic.Int64
		for i := range int64(3) {
			go queue.Serve(t.Context(), 5, itself, func(items []int) {
				taken.Add(int64(len(items)))
				<-t.Context().Done()
			})
			send(queue, 1)
			if synctest.Wait(); taken.Load() != i+1 {
				t.Fatalf("%d of %d items were taken", taken.Load(), i+1)
			}
		}
	})
}

// A lost call of a worker would leave a sender waiting, which synctest reports as a deadlock.
func TestEveryItemIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		queue := batch.NewQueue[chan struct{}](8)
		for range 4 {
			go queue.Serve(ctx, 3, func(chan struct{}) int { return 1 }, func(items []chan struct{}) {
				for _, done := range items {
					close(done)
				}
			})
		}
		var senders sync.WaitGroup
		for range 40 {
			senders.Go(func() {
				for range 200 {
					done := make(chan struct{})
					queue.In <- done
					queue.Ring()
					<-done
				}
			})
		}
		senders.Wait()
	})
}
