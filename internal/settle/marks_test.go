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
				m.Mark(key)
				written[key] = time.Now()
			} else if got, want := m.Last(key), written[key]; !got.Equal(want) && (!got.IsZero() || time.Since(want) < time.Second) {
				t.Fatalf("key %d was written %v ago, and its mark is from %v", key, time.Since(want), got)
			}
		}
	})
}

func TestTooManyWritesMarkEverythingForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Marks[uint64]
		m.KeepFor(time.Second)
		for key := range uint64(maxMarks + 100) {
			m.Mark(key)
		}
		if len(m.current) != maxMarks || !m.Last(maxMarks+99).Equal(time.Now()) {
			t.Errorf("%d marks are kept, and the last is from %v", len(m.current), m.Last(maxMarks+99))
		}
		if time.Sleep(time.Second); !m.Last(0).IsZero() || m.current != nil {
			t.Error("the marks outlast their life")
		}
	})
}
