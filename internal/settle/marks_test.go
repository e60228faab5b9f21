package settle

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMarkIsKeptForItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Marks[uint64]
		m.KeepFor(time.Second)
		rng, written := rand.New(rand.NewPCG(1, 2)), map[uint64]time.Time{}
		for range 5000 {
			time.Sleep(time.Duration(rng.ExpFloat64() * rng.ExpFloat64() * float64(100*time.Millisecond)))
			if key := rng.Uint64N(20); rng.IntN(2) == 0 {
				// Writers that are held up bring their marks out of order.
				at := time.Now().Add(-time.Duration(rng.IntN(2) * rng.IntN(int(2*time.Second))))
				m.Mark(at, key)
				written[key] = Later(written[key], at)
			} else if got, want := m.Last(key), written[key]; got.After(want) || got.Before(want) && time.Since(want) < time.Second {
				t.Fatalf("key %d was written %v ago, and its mark is from %v", key, time.Since(want), got)
			}
		}
	})
}

func TestWritesThatFindNoRoomCountAsMarkedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Marks[uint64]
		m.KeepFor(time.Second)
		const keys = 2 * shardCount * maxMarks
		for key := range uint64(keys) {
			m.Mark(time.Now(), key)
		}
		if kept := len(m.shards[0].current); kept != maxMarks || !m.Last(keys-1).Equal(time.Now()) {
			t.Errorf("a shard keeps %d marks, and the last is from %v", kept, m.Last(keys-1))
		}
		if time.Sleep(2 * time.Second); !m.Last(0).IsZero() || m.shards[0].current != nil {
			t.Error("the marks are never forgotten")
		}
	})
}

func TestTheLatestMarkOfEverythingCounts(t *testing.T) {
	var m Marks[uint64]
	now := time.Now()
	m.MarkAll(now)
	if m.MarkAll(now.Add(-time.Second)); !m.Last().Equal(now) || !m.Last(7).Equal(now) {
		t.Errorf("everything was marked at %v, not %v", now, m.Last(7))
	}
}
