package inuse

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func hit(t *Table[int, int], key, times int) {
	for range times {
		if t.Hit(key, 1) {
			t.Add(key, 1, key)
		}
	}
}

func wantWaiting(t *testing.T, table *Table[int, int], want ...int) {
	t.Helper()
	var got []int
	for _, use := range table.Waiting() {
		got = append(got, use.Note)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("waiting: got %v, want %v", got, want)
	}
}

func TestKeysWaitInTheOrderOfTheirHitsSinceTheLastCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New[int, int]()
		hit(table, 1, 5)
		hit(table, 2, 9)
		hit(table, 3, 1)
		wantWaiting(t, table, 2, 1, 3)
		table.Rest(2, time.Second)
		hit(table, 2, 3)
		wantWaiting(t, table, 1, 3)
		table.Rest(3, time.Second)
		time.Sleep(time.Second)
		wantWaiting(t, table, 1, 2)
		time.Sleep(idleAfter)
		wantWaiting(t, table)
	})
}

func TestAScanNeitherFillsMemoryNorDisplacesHotOrRestingKeys(t *testing.T) {
	table := New[int, int]()
	hit(table, -1, 1000)
	hit(table, -2, 1)
	table.Rest(-2, time.Hour)
	for key := range 10 * MaxKeys {
		hit(table, key, 1)
	}
	hit(table, -2, 5000)
	hit(table, -3, 500)
	uses := table.Waiting()
	if len(uses) > MaxKeys || uses[0].Key != -1 || uses[1].Key != -3 {
		t.Fatalf("%d keys wait, the first of them %v", len(uses), uses[:3])
	}
}
