package batch_test

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/tiercache/tiercache/internal/batch"
)

func TestServeTakesWhatHasPiledUpAndWaitsForNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := make(chan int, 10)
		for _, weight := range []int{1, 2, 3, 9, 1} {
			queue <- weight
		}
		var got [][]int
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go batch.Serve(ctx, queue, 5, func(weight int) int { return weight }, func(items []int) { got = append(got, slices.Clone(items)) })
		synctest.Wait()
		if want := [][]int{{1, 2, 3}, {9}, {1}}; !reflect.DeepEqual(got, want) {
			t.Errorf("got batches %v, want %v", got, want)
		}
	})
}
