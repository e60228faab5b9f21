package writequeue_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

func TestWriteThatOutlivesItsCallKeepsItsKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var slow atomic.Bool
	connecting := f.newGate()
	client := f.client(redis.Options{Addr: f.server.Addr(), OnConnect: func(context.Context, *redis.Conn) error {
		if slow.Load() {
			connecting.pass()
		}
		return nil
	}})
	a := f.start(testConfig{Client: client, Lease: patience, Timeout: patience})
	f.set(a, "tea", 1)
	slow.Store(true)
	f.must(f.server.Client().ClientKillByFilter(t.Context(), "type", "normal").Err())

	buffer := []byte("tea")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-connecting.reached
		cancel()
	}()
	f.wantError(a.Set(ctx, unsafe.String(&buffer[0], len(buffer)), 2), context.Canceled)
	copy(buffer, "jam") // as a server does for its next request
	connecting.open()

	f.set(a, "tea", 3)
	f.drain(f.start(testConfig{Apply: f.apply}))
	f.wantApplied("jam")
	f.wantApplied("tea", 1, 2, 3)
}

func TestValueThatJSONWouldAlterNeverReachesTheDatabase(t *testing.T) {
	t.Parallel()
	type row = map[string]any
	f := newFleet(t)
	cache, err := tiered.New(f.newCache().Group(), tiered.Config[string, row]{Name: "rows", TTL: time.Hour})
	f.must(err)
	q, err := writequeue.New(cache, writequeue.Config[string, row]{Partitions: 1, Timeout: patience})
	f.must(err)
	defer q.Close()

	f.wantError(q.Set(t.Context(), "k", row{"id": int64(9007199254740993)}), tiered.ErrInvalidValue)
	f.wantError(q.Set(t.Context(), "k", row{"name": "caf\xe9"}), tiered.ErrInvalidValue)
	if err := q.Set(t.Context(), "k", row{"id": 7}); !errors.Is(err, tiered.ErrInvalidValue) || !strings.Contains(err.Error(), "value[].(int)") {
		t.Errorf("an int that would become a float64 gives %v", err)
	}
	cyclic := row{}
	cyclic["self"] = cyclic
	f.wantError(q.Set(t.Context(), "k", cyclic), tiered.ErrInvalidValue)
	f.must(q.Set(t.Context(), "k", row{"id": 7.0, "name": "café"}))
	if stats, err := q.Stats(t.Context()); err != nil || stats.Waiting != 1 {
		t.Fatalf("got %+v and error %v, want one waiting write", stats, err)
	}
}

type meeting struct {
	At   time.Time
	Code string `json:"-"`
}

func meetingQueue(f *fleet, apply chan<- meeting) *writequeue.Queue[string, meeting] {
	cache, err := tiered.New(f.newCache().Group(), tiered.Config[string, meeting]{Name: "meetings", TTL: time.Hour})
	f.must(err)
	config := writequeue.Config[string, meeting]{Partitions: 1, Timeout: patience}
	if apply != nil {
		config.Apply = func(_ context.Context, w writequeue.Write[string, meeting]) error { apply <- w.Value; return nil }
	}
	q, err := writequeue.New(cache, config)
	f.must(err)
	f.Cleanup(func() { f.must(q.Close()) })
	return q
}

func TestApplyGetsTheValueThatWasQueued(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	berlin, err := time.LoadLocation("Europe/Berlin")
	f.must(err)
	producer, at := meetingQueue(f, nil), time.Date(2027, 3, 1, 9, 0, 0, 0, berlin)
	if err := producer.Set(t.Context(), "k", meeting{at, "1234"}); !errors.Is(err, tiered.ErrInvalidValue) || !strings.Contains(err.Error(), "meeting.Code") {
		t.Errorf("a field that JSON leaves out gives %v", err)
	}
	f.must(producer.Set(t.Context(), "k", meeting{At: at}))

	const stream, zones = "shop:#queue:{meetings:0}:waiting", "\xa08\x01\rEurope/Berlin"
	queued := f.server.Client().XRange(t.Context(), stream, "-", "+").Val()
	if len(queued) != 1 || queued[0].Values["zones"] != zones {
		t.Fatalf("Redis holds %v", queued)
	}
	// A write without the optional field, and one in a zone that this process lacks, keep their offsets.
	for _, extra := range [][]string{nil, {"zones", strings.Replace(zones, "Berlin", "Utopia", 1)}} {
		fields := append([]string{"format", "1", "op", "set", "key", "k", "value", `{"At":"2027-03-01T09:00:00+01:00"}`}, extra...)
		f.must(f.server.Client().XAdd(t.Context(), &redis.XAddArgs{Stream: stream, Values: fields}).Err())
	}
	applied := make(chan meeting, 3)
	meetingQueue(f, applied)
	if got := <-applied; !got.At.AddDate(0, 2, 0).Equal(at.AddDate(0, 2, 0)) {
		t.Errorf("Apply got %v in zone %v", got.At, got.At.Location())
	}
	for range 2 {
		if got := <-applied; got.At.Format(time.RFC3339) != at.Format(time.RFC3339) {
			t.Errorf("Apply got %v", got.At)
		}
	}
}
