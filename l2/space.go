package l2

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

// maxHolders is how many leases a reader sees end without an entry before it
// loads for itself and stores nothing. Leases are not granted in turn, so it could wait for ever.
const maxHolders = 2

// Space is one cache's part of Redis.
type Space struct {
	store     *Store
	name      string
	keyPrefix string
	cleared   atomic.Uint64 // the generation that the last Clear began
	keepMarks atomic.Int64  // how long a tombstone lasts, in ms; 0 for a cache without versions
	unsent    unsentWrites
}

// Space returns the named cache's part of Redis. If the cache has versions,
// keepMarks is how long a deleted entry's version is remembered.
func (s *Store) Space(name string, keepMarks time.Duration) *Space {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	space := s.space(name)
	space.keepMarks.Store(millis(keepMarks))
	return space
}

// space needs history.mu.
func (s *Store) space(name string) *Space {
	space, ok := s.history.spaces[name]
	if !ok {
		space = &Space{store: s, name: name, keyPrefix: s.cfg.Prefix + ":@" + name + ":"}
		s.history.spaces[name] = space
	}
	return space
}

// generation is the oldest that an entry may have.
func (sp *Space) generation() uint64 { return max(sp.cleared.Load(), sp.store.history.epoch.Load()) }

// Readable reports whether reads use Redis at present.
func (sp *Space) Readable() bool { return sp.store.health.up() && !sp.store.board.Bypass.Load() }

// Get looks the slots' keys up in one round trip.
func (sp *Space) Get(ctx context.Context, budget *wire.Budget, slots []*wire.Slot) {
	slots = sp.admit(budget, slots)
	commands := make([]command, len(slots))
	for i, slot := range slots {
		commands[i] = plain("get", sp.keyPrefix+slot.Key)
	}
	if !sp.ask(ctx, budget, slots, commands) {
		return
	}
	for i, slot := range slots {
		data, err := commands[i].Text()
		switch {
		case err == nil:
			sp.examine(slot, data)
		case errors.Is(err, redis.Nil):
		case wrongType(err):
			slot.Corrupt = true
		default:
			slot.Err = err
		}
	}
}

// Acquire tries for each key's lease. A slot comes back with the lease, with an
// entry that it had not seen, with an error, or with none if another holds the lease.
func (sp *Space) Acquire(ctx context.Context, budget *wire.Budget, slots []*wire.Slot, life time.Duration) {
	slots = sp.admit(budget, slots)
	nonce, generation := newNonce(), sp.generation()
	commands := make([]command, len(slots))
	for i, slot := range slots {
		commands[i] = acquireScript.on(sp.keys(slot.Key), generation, nonce, millis(life), slot.Seen)
	}
	if !sp.ask(ctx, budget, slots, commands) {
		// The leases may be granted yet, and others would wait them out.
		releases := make([]command, len(slots))
		for i, slot := range slots {
			releases[i] = releaseScript.on(sp.keys(slot.Key), nonce)
		}
		sp.store.post(releases...)
		return
	}
	for i, slot := range slots {
		verdict, rest, err := commands[i].verdict()
		switch slot.Err = err; verdict {
		case replyLease:
			slot.Token, slot.Generation = rest, generation
		case replyEntry:
			sp.examine(slot, rest)
		case replyBusy:
			if rest != slot.Holder {
				slot.Holder, slot.Holders = rest, slot.Holders+1
			}
			if slot.Holders > maxHolders {
				slot.Err = wire.ErrVoided
			}
		}
	}
}

// Renew keeps extending the leases that the slots hold until stop is called.
// One that is lost all the same shows when it is filled.
func (sp *Space) Renew(slots []*wire.Slot, life time.Duration) (stop func()) {
	var held []wire.Slot
	for _, slot := range slots {
		if slot.Token != "" {
			held = append(held, *slot)
		}
	}
	if len(held) == 0 {
		return func() {}
	}
	var mu sync.Mutex // guards timer, which is nil once stopped
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(life/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		commands := make([]command, len(held))
		for i, slot := range held {
			commands[i] = renewScript.on(sp.keys(slot.Key), slot.Token, millis(life))
		}
		sp.store.post(commands...)
		timer.Reset(life / 3)
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// Fill ends the leases that the slots hold, storing each one's Fill if it has
// one. A slot whose value was turned down gets wire.ErrVoided or wire.ErrOutdated.
func (sp *Space) Fill(budget *wire.Budget, slots []*wire.Slot) {
	var commands []command
	var held []*wire.Slot
	for _, slot := range slots {
		if slot.Token == "" {
			continue
		}
		if slot.Fill == nil || sp.store.board.Bypass.Load() {
			slot.Fill = nil
			commands = append(commands, releaseScript.on(sp.keys(slot.Key), slot.Token))
		} else {
			commands = append(commands, sp.fillCommand(slot.Key, slot.Token, slot.Generation, slot.Fill))
		}
		slot.Token, held = "", append(held, slot)
	}
	if len(held) == 0 {
		return
	}
	err := sp.store.doAnyway(budget, commands...)
	for i, slot := range held {
		if slot.Err = err; err == nil && slot.Fill != nil {
			slot.Err = fillOutcome(commands[i])
		}
	}
}

func (sp *Space) fillCommand(key, token string, generation uint64, v *wire.Value) command {
	return fillScript.on(sp.keys(key), token, generation, v.Mark.String(), millis(v.Keep), v.Body)
}

func fillOutcome(fill command) error {
	verdict, _, err := fill.verdict()
	switch {
	case err != nil || verdict == replyStored:
		return err
	case verdict == replyOutdated:
		return wire.ErrOutdated
	}
	return wire.ErrVoided
}

// admit returns the slots for which Redis may be asked, and fails the others.
func (sp *Space) admit(budget *wire.Budget, slots []*wire.Slot) []*wire.Slot {
	var barred error
	if sp.store.board.Bypass.Load() {
		barred = errBypassed
	} else if budget.Spent >= sp.store.cfg.Timeout {
		barred = errTimeout
	}
	for _, slot := range slots {
		slot.Entry, slot.Corrupt = nil, false
		switch {
		case slot.Err != nil:
		case barred != nil:
			slot.Err = barred
		case sp.awaitsWrite(slot.Key):
			slot.Err = errUnsent
		}
	}
	failed := func(slot *wire.Slot) bool { return slot.Err != nil }
	if slices.ContainsFunc(slots, failed) {
		return slices.DeleteFunc(slices.Clone(slots), failed)
	}
	return slots
}

// ask runs one command for each slot, and reports whether there are replies to read.
func (sp *Space) ask(ctx context.Context, budget *wire.Budget, slots []*wire.Slot, commands []command) bool {
	if len(commands) == 0 {
		return false
	}
	err := sp.store.do(ctx, budget, commands...)
	for _, slot := range slots {
		slot.Err = err
	}
	return err == nil
}

func (sp *Space) examine(slot *wire.Slot, text string) {
	data := unsafe.Slice(unsafe.StringData(text), len(text)) // the reply is ours alone, as in redis.StringCmd.Bytes
	slot.Seen = record.Stamp(data)
	entry, generation, err := record.Decode(data)
	slot.Corrupt = errors.Is(err, record.ErrCorrupt)
	if err == nil && generation >= sp.generation() {
		slot.Entry = &entry
	}
}

func (sp *Space) keys(key string) []string { return []string{sp.keyPrefix + key} }

// newNonce returns the twelve digits with which a lease token starts.
func newNonce() string { return strconv.FormatUint(1e11+rand.Uint64N(9e11), 10) }

// millis rounds up, so that a short life does not turn into "for ever".
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
