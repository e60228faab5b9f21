package changelog

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Why an append cannot be relied on.
var (
	ErrRestarted      = errors.New("redis restarted or failed over during the write")
	ErrReplacedMaster = errors.New("the shard's master has been replaced, and has not heard of it")
	ErrUnsettled      = errors.New("redis's history keeps changing")
)

// Append is one cache's writes, or its Clear. With neither, it asks for a heartbeat.
type Append struct {
	Writes []Record
	Clear  string // the cache's name
	// Deletions, one for each write, are run by the same script, and get their replies from it.
	Deletions []transport.Command
	// Without Deletions, the caller has changed the entries already. Server is [Log.Server] from before it did, and Masters are
	// the other Cluster masters that it used, by replication id. If one has been replaced since, the changes may be lost.
	Server  string
	Masters map[string]*transport.Shard
	// Background has it sent even while the log's shard is out of use.
	Background bool

	err  error
	done chan struct{}
}

// size is the number of records.
func (a *Append) size() int {
	if a.Clear != "" {
		return 1
	}
	return len(a.Writes)
}

// Append returns nil once Redis has confirmed a. After an error, it may still be carried out.
func (l *Log) Append(ctx context.Context, a *Append) error {
	a.done = make(chan struct{})
	if err := transport.Submit(ctx, l.t, l.appends, a, a.done, a.Background); err != nil {
		return err
	}
	return a.err
}

// Sync waits for a heartbeat that follows all earlier appends.
func (l *Log) Sync(ctx context.Context) error { return l.Append(ctx, new(Append)) }

// keepAppending runs one script at a time, so that each can check that Redis still has the one before it.
func (l *Log) keepAppending() {
	for crowded := false; ; {
		var batch []*Append
		select {
		case first := <-l.appends:
			batch = append(batch, first)
		case <-l.t.Life.Done():
			return
		}
		// Go runs this goroutine right after the caller that woke it. Yielding lets other callers add their appends first.
		if crowded && len(l.appends) < 16 {
			runtime.Gosched()
		}
		for size := batch[0].size(); size < transport.PipelineLength && len(l.appends) > 0; {
			next := <-l.appends
			batch, size = append(batch, next), size+max(1, next.size())
		}
		crowded = len(batch) > 1
		err := l.send(batch)
		for _, a := range batch {
			if err != nil {
				a.err = err
			} else if a.err == nil {
				l.sent.Add(uint64(a.size()))
			}
			close(a.done)
		}
	}
}

// send runs the script. That returns nothing if it finds Redis other than we know it, and a heartbeat must then find out why.
func (l *Log) send(batch []*Append) error {
	keys, args := appendArgs(batch)
	needsHeartbeat := slices.ContainsFunc(batch, func(a *Append) bool { return a.size() == 0 })
	for range 3 {
		if needsHeartbeat {
			if err := l.Heartbeat(); err != nil || len(args) == 0 {
				return err
			}
		}
		wasRecovering, epoch := l.Recovering.Load(), l.Epoch()
		reply, err := l.t.RunOne(l.commandIn(epoch, l.appendScript, Expected{Positions: []Position{l.unread.last().end}}, keys, args)).StringSlice()
		if err != nil {
			return err
		}
		if needsHeartbeat = len(reply) == 0; !needsHeartbeat {
			// If Redis restarted while its reply was on the way, the recovery may have been planned without these writes.
			if err = l.adoptAppends(batch, epoch, reply); err == nil && (l.Recovering.Load() && !wasRecovering || l.Epoch() != epoch) {
				return ErrRestarted
			}
			return err
		}
	}
	return ErrUnsettled
}

// appendArgs lays a batch out for lua/append.lua.
func appendArgs(batch []*Append) (keys []string, args []any) {
	const noDeletion = -1
	for _, a := range batch {
		if a.Clear != "" {
			args = append(args, "c "+a.Clear, "", noDeletion)
		}
		for i, w := range a.Writes {
			if a.Deletions == nil {
				args = append(args, w.message, w.version, noDeletion)
				continue
			}
			key, rest := a.Deletions[i].KeyAndArgs()
			keys, args = append(keys, key), append(append(args, w.message, w.version, len(rest)), rest...)
		}
	}
	return keys, args
}

// adoptAppends gives each append its outcome from the script's reply, and keeps the new records until they are read back.
func (l *Log) adoptAppends(batch []*Append, epoch uint64, reply []string) error {
	const headFields, outdated = 6, "o"
	count := 0
	for _, a := range batch {
		count += a.size()
	}
	if len(reply) != headFields+count {
		return fmt.Errorf("the log's script returned %d fields for %d writes", len(reply), count)
	}
	server, tip, generation, replaced, verdicts := reply[0], Parse(reply[1], reply[2]), transport.Number(reply[3]), reply[4], reply[headFields:]
	if l.raiseTop(generation); server != "" {
		l.server.Store(&server)
	}
	logged, tags := make([]Record, 0, count), []Record(nil)
	for _, a := range batch {
		for id := range strings.FieldsSeq(replaced) {
			if sh := a.Masters[id]; sh != nil {
				sh.Fail(ErrReplacedMaster)
				a.err = ErrRestarted
			}
		}
		if a.Clear != "" {
			logged = append(logged, Parse("", "c "+reply[3]+" "+a.Clear))
			l.adoptClear(a.Clear, generation)
		}
		for i, w := range a.Writes {
			// The reply does not say which caches are sources. To take a write for that of one does no harm.
			if w.Generation = generation; generation != 0 {
				tags = append(tags, w)
			}
			switch {
			case w.Cache() == wire.TagSpace:
			case a.Deletions != nil:
				a.Deletions[i].SetVal(verdicts[i])
			case server != "" && a.Server != server:
				a.err = ErrRestarted
			}
			if verdicts[i] != outdated {
				logged = append(logged, w)
			}
		}
		verdicts = verdicts[a.size():]
	}
	if len(tags) > 0 {
		l.hooks.AppendedTags(tags, transport.Number(reply[5]))
	}
	if len(logged) > 0 {
		end := tip.At(epoch, l.Server())
		l.unread.add(end, logged)
		l.tokens.lastAppend.Store(&end)
	}
	return nil
}
