package l1_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/l1"
)

// versioned is the value of the model's writes.
type versioned struct {
	key     int
	version int64
}

// model knows which writes of each key have begun and ended. A write's version is odd if it deletes.
type model[K comparable] struct {
	cache        *l1.Cache[K, versioned]
	keys         []K
	begun, ended []atomic.Int64
	evicts       bool
}

func (m *model[K]) write(key int, deletes bool, size int64) {
	version := m.begun[key].Load() + 1
	if deletes != (version%2 == 1) {
		version++
	}
	m.begun[key].Store(version)
	if deletes {
		m.cache.Delete(m.keys[key])
	} else {
		m.cache.Store(m.keys[key], l1.Entry[versioned]{Value: versioned{key, version}, Expires: time.Hour, StaleUntil: time.Hour}, size)
	}
	m.ended[key].Store(version)
	m.cache.Settle()
}

// check reads a key. A key that is never deleted is permanent.
func (m *model[K]) check(key int, permanent bool, read func(K) *l1.Entry[versioned]) error {
	ended := m.ended[key].Load()
	e := read(m.keys[key])
	begun := m.begun[key].Load()
	switch stored := ended > 0 && ended%2 == 0; {
	case e == nil && stored && !m.evicts && (permanent || begun == ended):
		return fmt.Errorf("key %d is missing at version %d", key, ended)
	case e != nil && (e.Value.key != key || e.Value.version < ended || e.Value.version > begun):
		return fmt.Errorf("key %d has %+v, want a version from %d to %d", key, e.Value, ended, begun)
	}
	return nil
}

func TestReadersAgreeWithAModel(t *testing.T) {
	for name, cfg := range map[string]l1.Config{"all fits": {MaxBytes: 1 << 30}, "evicting": {MaxBytes: 1 << 20}} {
		t.Run(name+"/int", func(t *testing.T) { runModel(t, cfg, func(i int) int { return i << 32 }) })
		t.Run(name+"/string", func(t *testing.T) { runModel(t, cfg, strconv.Itoa) })
		t.Run(name+"/struct", func(t *testing.T) {
			runModel(t, cfg, func(i int) [2]int32 { return [2]int32{int32(i % 7), int32(i)} })
		})
	}
}

// runModel fills and empties the cache in waves, so that the table grows and shrinks under its readers.
func runModel[K comparable](t *testing.T, cfg l1.Config, keyOf func(int) K) {
	const keys, permanentKeys, writerCount, waves = 3000, 64, 2, 4
	c, err := l1.New[K, versioned](cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	m := &model[K]{cache: c, begun: make([]atomic.Int64, keys), ended: make([]atomic.Int64, keys), evicts: cfg.MaxBytes < 1<<30}
	for i := range keys {
		m.keys = append(m.keys, keyOf(i))
	}
	var writers, readers sync.WaitGroup
	var done atomic.Bool
	for writer := range writerCount {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(writer)))
			for wave := range waves {
				for key := writer; key < keys; key += writerCount {
					m.write(key, key >= permanentKeys && wave%2 == 1, random.Int64N(1000))
					m.write(key%permanentKeys, false, random.Int64N(1000))
					if err := m.check(key, key < permanentKeys, c.Get); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	for reader, read := range []func(K) *l1.Entry[versioned]{c.Get, c.Peek} {
		readers.Go(func() {
			for random := rand.New(rand.NewPCG(2, uint64(reader))); !done.Load(); yieldSometimes(random) {
				for _, key := range []int{random.IntN(permanentKeys), random.IntN(keys)} {
					if err := m.check(key, key < permanentKeys, read); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	writers.Wait()
	done.Store(true)
	readers.Wait()
	if s := c.Stats(); m.evicts != (s.Evictions > 0) || !m.evicts && s.Entries != permanentKeys {
		t.Errorf("the cache ends with %+v", s)
	}
}

// yieldSometimes keeps a reader from holding a core for its whole time slice.
func yieldSometimes(random *rand.Rand) {
	if random.IntN(4) == 0 {
		runtime.Gosched()
	}
}
