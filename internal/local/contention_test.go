package local_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/wire"
)

// sit has a reader join the key's call.
func (f fixture) sit(seat *local.Seat) (c *call, leads bool) {
	c, leads, _ = f.Join(key, seat, false, func(*struct{}, *entry.Entry[string]) {})
	return c, leads
}

// contend makes the key contended, and returns its call, which has been overruled, and that call's first reader.
func (f fixture) contend() (c *call, first *local.Seat) {
	for range 2 {
		first = new(local.Seat)
		c, _ = f.sit(first)
		f.Drop(key, entry.Version{})
	}
	return c, first
}

func TestBorrowedResultAnswersOnlyThoseWhoHadAsked(t *testing.T) {
	run(t, func(f fixture) {
		c, first := f.contend()
		asked, _ := f.Restart(c)
		var later local.Seat
		if joined, _ := f.sit(&later); joined != c {
			t.Fatal("a restarted call takes no readers")
		}
		f.CompleteBorrowed(c, asked)
		if !c.Answers(first) || c.Answers(&later) {
			t.Fatalf("it answers the first reader: %t, and the later one: %t", c.Answers(first), c.Answers(&later))
		}
	})
}

func TestOverruledCallAnswersThoseWhoCameBeforeItsQuery(t *testing.T) {
	run(t, func(f fixture) {
		c, _ := f.contend()
		var before, after local.Seat
		f.sit(&before)
		f.BeginQuery(c)
		f.Drop(key, entry.Version{})
		f.sit(&after)
		f.Complete(c, f.entry("old"))
		if !c.Answers(&before) || c.Answers(&after) || f.Peek(key.Key) != nil {
			t.Fatalf("it answers the earlier reader: %t, and the later one: %t; L1 has %v", c.Answers(&before), c.Answers(&after), f.Peek(key.Key))
		}
	})
}

func TestRestartDoesNotReviveACallThatWritesNoLongerReach(t *testing.T) {
	run(t, func(f fixture) {
		replaced, _ := f.sit(new(local.Seat))
		f.Drop(key, entry.Version{})
		f.sit(new(local.Seat))
		f.Restart(replaced)
		f.Drop(key, entry.Version{})
		if f.Complete(replaced, f.entry("old")); f.Peek(key.Key) != nil {
			t.Fatal("a load from before a write was stored")
		}
	})
}

func TestRestartedCallDoesNotReplaceTheValueOfASet(t *testing.T) {
	run(t, func(f fixture) {
		c, _ := f.contend()
		f.Put(key, f.entry("set"), local.Write{})
		f.Restart(c)
		if f.Complete(c, f.entry("loaded")); f.Peek(key.Key).Value.Row != "set" {
			t.Fatal("the load has replaced it")
		}
	})
}

func TestContendedKeysAreBoundedAndForgotten(t *testing.T) {
	run(t, func(f fixture) {
		const keys, limit = 30_000, 16_384
		contended := func() (n int) {
			for i := range keys {
				if f.Contended(strconv.Itoa(i)) {
					n++
				}
			}
			return n
		}
		for i := range 2 * keys {
			f.NoteOverruled(strconv.Itoa(i / 2))
		}
		if n := contended(); n != limit {
			t.Fatalf("%d keys are contended, want %d", n, limit)
		}
		if time.Sleep(wire.OverruledWait + time.Millisecond); contended() != 0 {
			t.Fatalf("%d keys stay contended without writes", contended())
		}
	})
}

// The reader has missed L1 just before the Set.
func TestReaderTakesTheValueOfASetRatherThanWait(t *testing.T) {
	run(t, func(f fixture) {
		f.contend()
		f.Put(key, f.entry("set"), local.Write{})
		if _, _, fresh := f.Join(key, new(local.Seat), false, nil); fresh == nil {
			t.Fatal("it waits for the overruled call")
		}
	})
}
