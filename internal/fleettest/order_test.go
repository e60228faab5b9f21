package fleettest

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// stallingKey is a key type whose UnmarshalText runs, once, the function that stalls has for its text.
type stallingKey struct{ text string }

var stalls sync.Map

func (k stallingKey) MarshalText() ([]byte, error) { return []byte(k.text), nil }

func (k *stallingKey) UnmarshalText(text []byte) error {
	k.text = string(text)
	if stall, ok := stalls.LoadAndDelete(k.text); ok {
		stall.(func())()
	}
	return nil
}

func (in *instance) addStallingCache() {
	_, err := tiered.New(in.Group(), tiered.Config[stallingKey, int]{Name: "stalls", TTL: ttl, Load: func(context.Context, stallingKey) (int, error) { return 0, nil }})
	must(in.t, err)
}

func logWrite(client redis.Cmdable, cache string, key int) {
	client.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", fmt.Sprint("k ANOTHER ", cache, " ", key)}})
}

// logStall logs a write that holds up the instance which parses its key. That closes reached, and goes on at release.
func logStall(t *testing.T, client redis.Cmdable) (reached chan struct{}, release func()) {
	held, release := context.WithCancel(t.Context())
	reached, text := make(chan struct{}), rand.Text()
	stalls.Store(text, func() { close(reached); <-held.Done() })
	client.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", "k ANOTHER stalls " + text}})
	return reached, release
}

func TestKeyThatIsSlowToParseHoldsUpNoWriteOrSwitch(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := join(t, newDatabase(), l2.Config{URL: server.URL()})
	in.addStallingCache()
	reached, _ := logStall(t, server.Client())
	<-reached
	must(t, in.Group().SetRate(ctx, 100, tiered.Switch{Reason: "it takes a heartbeat"}))
	must(t, in.overwrite(1))
}

// If the page were dropped first, it could be built again from the row that the Clear is about to drop.
func TestClearTakesEffectBeforeADeleteThatFollowsIt(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	pagesOf := func(in *instance) *tiered.Cache[int, row] {
		pages, err := tiered.New(in.Group(), tiered.Config[int, row]{Name: "pages", TTL: ttl, Load: in.Get})
		must(t, err)
		return pages
	}
	writer, reader := pagesOf(a), pagesOf(b)
	read := func() row {
		page, err := reader.Get(ctx, 1)
		must(t, err)
		return page
	}
	read()
	b.addStallingCache()
	reached, release := logStall(t, server.Client()) // so that the next three records are read together
	<-reached
	want := a.db.commit(1, true)
	must(t, a.Clear(ctx))
	must(t, writer.Delete(ctx, 1))
	reachedLast, releaseLast := logStall(t, server.Client())
	release()
	<-reachedLast
	read()
	releaseLast()
	if must(t, b.Group().WaitFor(ctx, a.Group().Token())); read() != want {
		t.Errorf("got %+v, want %+v", read(), want)
	}
}

func TestKeyReadFromAReplacedMasterWhileItsWriteIsParsedIsDropped(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	b, key, log := s.b, s.there[0], s.cluster.MasterOf(logKey).Client()
	b.addStallingCache()
	b.wantCurrent(key)
	reached, release := logStall(t, log) // so that the next two records are read together
	<-reached

	// An instance that replays for a new master logs the writes that it sends there, and names the old master.
	b.db.commit(key, true)
	id := s.victim.Client().InfoMap(ctx, "replication").Item("Replication", "master_replid")
	logWrite(log, "rows", key)
	reachedLast, releaseLast := logStall(t, log)
	release()
	<-reachedLast
	must(t, log.HSet(ctx, stateKey, "deposed1", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli(), " ", id)).Err())
	_, _ = b.Get(ctx, key)
	must(t, b.Group().SetRate(ctx, 1000, tiered.Switch{Reason: "it takes a heartbeat"}))
	releaseLast()
	converge([]int{key}, b)
}
