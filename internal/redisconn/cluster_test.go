package redisconn

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

func TestSlotIsThatOfRedis(t *testing.T) {
	// The first is the check value of CRC-16/XMODEM.
	for key, want := range map[string]int{"123456789": 0x31C3, "": 0, "foo": 12182, "a{foo}b{bar}": 12182} {
		if got := Slot(key); got != want {
			t.Errorf("%q is in slot %d, want %d", key, got, want)
		}
	}
	for key, hashed := range map[string]string{"a{{b}}": "{b", "}a{b}": "b"} {
		if Slot(key) != Slot(hashed) {
			t.Errorf("%q is not in the slot of %q", key, hashed)
		}
	}
	if Slot("a{}{foo}") == Slot("foo") || Slot("a{}{foo}") == Slot("") {
		t.Error("an empty tag must have the whole key hashed")
	}
}

func TestEverySlotHasATag(t *testing.T) {
	for slot := range Slots {
		if got := Slot("key:{" + Tag(slot) + "}"); got != slot {
			t.Fatalf("the tag of slot %d leads to %d", slot, got)
		}
	}
}

// Half of a shard at a new master would pass for resharding, after which nothing is replayed.
func TestFailoverWhileTheSlotsAreListedMovesAllOrNone(t *testing.T) {
	addrs := []string{redistest.Start(t).Addr(), redistest.Start(t).Addr()}
	var failovers atomic.Int32
	asked := make(chan struct{}, 1)
	client := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		addr := addrs[failovers.Load()%2]
		select {
		case asked <- struct{}{}:
		default:
		}
		return []redis.ClusterSlot{{End: Slots - 1, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
	}})
	defer client.Close()
	conn, err := Open("", client, time.Second)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 20 {
		var failover sync.WaitGroup
		failover.Go(func() {
			<-asked
			time.Sleep(time.Duration(i) * 100 * time.Microsecond)
			failovers.Add(1)
			_ = client.ForEachMaster(t.Context(), func(context.Context, *redis.Client) error { return nil }) // reloads the slots
		})
		masters, err := conn.Masters(t.Context())
		failover.Wait()
		select {
		case <-asked:
		default:
		}
		if err != nil {
			t.Fatal(err)
		}
		if first, last := masters[0], masters[Slots-1]; first != last {
			t.Fatalf("the shard's first slot is at %s, and its last at %s", first.Addr, last.Addr)
		}
	}
}
