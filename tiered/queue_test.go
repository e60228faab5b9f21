package tiered_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// oneAtATime is a cache with a single slot, whose queries take 300 ms.
func (m *market) oneAtATime() (c *cache, loaded func() []string) {
	var mu sync.Mutex
	var keys []string
	c = m.stall(config{Name: "rows"}, func(_ context.Context, key string) error {
		mu.Lock()
		keys = append(keys, key)
		mu.Unlock()
		time.Sleep(300 * time.Millisecond)
		return nil
	})
	return c, func() []string {
		time.Sleep(time.Minute)
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(keys)
	}
}

// ask reads a key in the background, and lets a moment pass.
func (m *market) ask(c *cache, key string, patience time.Duration) {
	m.readers.Go(func() {
		ctx, cancel := context.WithTimeout(m.Context(), patience)
		defer cancel()
		_, _ = c.Get(ctx, key)
	})
	time.Sleep(time.Millisecond)
}

func TestQueuedLoadIsDroppedOnlyIfAllItsCallersHaveLeft(t *testing.T) {
	inMarket(t, degrade.Config{MaxConcurrent: 1}, func(t *testing.T, m *market) {
		rows, loaded := m.oneAtATime()
		m.ask(rows, "started", 100*time.Millisecond)
		m.ask(rows, "left", 100*time.Millisecond)
		m.ask(rows, "joined", 100*time.Millisecond)
		time.Sleep(150 * time.Millisecond)
		m.ask(rows, "joined", time.Second)
		if got := loaded(); !slices.Equal(got, []string{"started", "joined"}) || rows.Stats().Refusals.Abandoned != 1 {
			t.Errorf("loaded %v, with %+v", got, rows.Stats().Refusals)
		}
		if r := lookup(t, rows, "started"); r.Tier != tiered.TierL1 {
			t.Errorf("the load that had started was not cached: %+v", r)
		}
	})
}

func TestNewestGoesFirstOnlyOnceTheQueueHasLostALoad(t *testing.T) {
	for patience, want := range map[time.Duration]string{time.Minute: "a b c d", 100 * time.Millisecond: "a d c"} {
		inMarket(t, degrade.Config{MaxConcurrent: 1}, func(t *testing.T, m *market) {
			rows, loaded := m.oneAtATime()
			m.ask(rows, "a", time.Minute)
			m.ask(rows, "b", patience)
			m.ask(rows, "c", time.Minute)
			m.ask(rows, "d", time.Minute)
			if got := strings.Join(loaded(), " "); got != want {
				t.Errorf("loaded %s, want %s", got, want)
			}
		})
	}
}

func TestLoadThatCannotEndInTimeIsRefusedAtOnceUnderAStandingQueue(t *testing.T) {
	inMarket(t, degrade.Config{MaxConcurrent: 1}, func(t *testing.T, m *market) {
		rows, _ := m.oneAtATime()
		m.read(rows, "", 50, 6*time.Second)
		time.Sleep(5 * time.Second)
		ctx, cancel := context.WithTimeout(m.Context(), 200*time.Millisecond)
		defer cancel()
		start := time.Now()
		if _, err := rows.Get(ctx, "hurried"); !errors.Is(err, degrade.ErrOverloaded) || time.Since(start) > 0 {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestQuerySlowerThanItsCallersDeadlineIsAnsweredInTheEndDespiteAFlood(t *testing.T) {
	inMarket(t, degrade.Config{MaxConcurrent: 2}, func(t *testing.T, m *market) {
		reports := m.stall(config{Name: "reports"}, taking(time.Second))
		for n := range 10 {
			must(t, lookup(t, reports, strconv.Itoa(n)).Err)
		}
		m.read(m.stall(config{Name: "flooded"}, taking(20*time.Millisecond)), "", 400, 5*time.Second)
		time.Sleep(2 * time.Second)
		m.ask(reports, "slow", 100*time.Millisecond)
		time.Sleep(1100 * time.Millisecond)
		if r := lookup(t, reports, "slow"); r.Tier != tiered.TierL1 {
			t.Errorf("got %+v, want a hit", r)
		}
	})
}

// burst reads so many new keys at once.
func (m *market) burst(c *cache, reads int, patience time.Duration) *score {
	s := new(score)
	for range reads {
		m.readOne(c, "", patience, s)
	}
	synctest.Wait()
	return s
}

func TestOneImpatientCallerDoesNotPutThoseWhoCameEarlyLast(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows"}, taking(100*time.Millisecond))
		m.burst(rows, 70, time.Minute)
		m.burst(rows, 1, 10*time.Millisecond)
		early := m.burst(rows, 400, time.Minute)
		for range 800 {
			m.burst(rows, 1, time.Minute)
			time.Sleep(2500 * time.Microsecond)
		}
		m.wantShare("the early", early, 1)
	})
}

func TestEarlierSlowQueriesDoNotGetQuickOnesRefused(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		var takes atomic.Int64
		takes.Store(int64(300 * time.Millisecond))
		rows := m.stall(config{Name: "rows"}, func(context.Context, string) error { time.Sleep(time.Duration(takes.Load())); return nil })
		m.wantShare("the slow", m.burst(rows, 16, time.Minute), 1)
		takes.Store(int64(2 * time.Millisecond))
		m.wantShare("the quick", m.burst(rows, 500, 250*time.Millisecond), 1)
	})
}

func TestBurstLongAfterAnOverflowIsAnsweredWhole(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows"}, taking(100*time.Millisecond))
		m.burst(rows, 2000, time.Minute)
		time.Sleep(2 * time.Minute)
		m.wantShare("the later", m.burst(rows, 50, time.Minute), 1)
	})
}
