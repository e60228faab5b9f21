package l2

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// writeScript is appendScript with invalidateScript as a function that it can call.
var writeScript = transport.NewScript(entries.InvalidateLua + appendScript.Source)

// errReplaced means that the server which took an append is not the one which changed the entries.
var errReplaced = errors.New("redis restarted or failed over during the write")

// appendRequest adds entries to the log. One without any asks for a heartbeat.
type appendRequest struct {
	entries []logEntry
	// commands, one for each entry, are run by the same script. Without them, server is the Redis
	// that confirmed the entries' changes: another one may not have them.
	commands   []transport.Command
	server     string
	confirmers map[string]*transport.Shard // the other Cluster masters that confirmed them
	clears     *Space
	tags       bool // the entries are tags, which the script notes itself

	err  error
	done chan struct{}
}

func (r *appendRequest) size() int { return max(1, len(r.entries)) }

func heartbeatRequest() *appendRequest { return &appendRequest{done: make(chan struct{})} }

func (sp *Space) keysRequest(writes []write) *appendRequest {
	request := &appendRequest{entries: make([]logEntry, len(writes)), tags: sp.Name == wire.TagSpace, done: make(chan struct{})}
	for i, w := range writes {
		request.entries[i] = logEntry{
			message: "k " + sp.store.instance + " " + sp.Name + " " + w.key,
			version: encodeVersion(w, sp.TombstoneMillis.Load()),
		}
	}
	return request
}

func (sp *Space) clearRequest() *appendRequest {
	return &appendRequest{entries: []logEntry{{message: "c " + sp.Name}}, clears: sp, done: make(chan struct{})}
}

// submit appends within the time budget.
func (s *Store) submit(ctx context.Context, request *appendRequest) error {
	if err := transport.Submit(ctx, s.t, s.appends, request, request.done); err != nil {
		return err
	}
	return request.err
}

// submitPatiently appends whatever the breaker says, for work in the background.
func (s *Store) submitPatiently(ctx context.Context, request *appendRequest) error {
	ctx, cancel := context.WithTimeout(ctx, s.t.IOTimeout)
	defer cancel()
	for in := s.appends; ; {
		select {
		case in <- request:
			in = nil
		case <-request.done:
			return request.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) keepAppending() {
	var requests []*appendRequest
	for {
		crowded := len(requests) > 1
		select {
		case first := <-s.appends:
			requests = []*appendRequest{first}
		case <-s.t.Life.Done():
			return
		}
		// A worker runs right after the caller that woke it, ahead of others who are about to send.
		if crowded && len(s.appends) < 16 {
			runtime.Gosched()
		}
		for size := requests[0].size(); size < transport.PipelineLength && len(s.appends) > 0; size += requests[len(requests)-1].size() {
			requests = append(requests, <-s.appends)
		}
		s.runAppends(requests)
	}
}

// runAppends has one caller, so each append can check that the one before it is still there.
func (s *Store) runAppends(requests []*appendRequest) {
	err := s.append(requests)
	for _, r := range requests {
		if err != nil {
			r.err = err
		} else if r.err == nil {
			s.history.sent.Add(uint64(len(r.entries)))
		}
		close(r.done)
	}
}

func (s *Store) append(requests []*appendRequest) error {
	keys, args := appendArgs(s.controlKeys, requests)
	needsHeartbeat := slices.ContainsFunc(requests, func(r *appendRequest) bool { return len(r.entries) == 0 })
	for range 3 {
		if needsHeartbeat {
			if err := s.heartbeat(); err != nil || len(args) == 0 {
				return err
			}
		}
		wasRecovering, audit := s.recovering(), s.auditArgs("", s.history.unread.last().checkpoint)
		c := writeScript.On(keys, append(audit, args...)...)
		_ = s.t.Run(c)
		fields, err := c.StringSlice()
		if err != nil {
			return err
		}
		if needsHeartbeat = len(fields) == 0; !needsHeartbeat {
			epoch := audit[2].(uint64)
			// If Redis restarted empty while its reply was on the way, our replay was planned without these writes.
			if err = s.adoptAppend(requests, epoch, fields); err == nil && (s.recovering() && !wasRecovering || s.history.epoch.Load() != epoch) {
				return errReplaced
			}
			return err
		}
	}
	return errUnsettled
}

// appendArgs lays requests out for lua/append.lua.
func appendArgs(controlKeys []string, requests []*appendRequest) (keys []string, args []any) {
	keys = slices.Clone(controlKeys)
	for _, r := range requests {
		for i, entry := range r.entries {
			args = append(args, entry.message, entry.version)
			if r.commands == nil {
				args = append(args, -1)
				continue
			}
			key, rest := r.commands[i].KeyAndArgs()
			keys, args = append(keys, key), append(append(args, len(rest)), rest...)
		}
	}
	return keys, args
}

// adoptAppend gives each request its outcome, and remembers what was appended in the given epoch.
func (s *Store) adoptAppend(requests []*appendRequest, epoch uint64, fields []string) error {
	count := 0
	for _, r := range requests {
		count += len(r.entries)
	}
	if len(fields) != 6+count {
		return fmt.Errorf("the log's script returned %d fields for %d writes", len(fields), count)
	}
	server, tip, generation, verdicts := fields[0], logEntry{id: fields[1], message: fields[2]}, transport.Number(fields[3]), fields[6:]
	if server != "" {
		s.history.setServer(server)
	}
	logged := make([]logEntry, 0, count)
	for _, r := range requests {
		if dropDeposed(r.confirmers, fields[4]) {
			r.err = errReplaced
		}
		for i, entry := range r.entries {
			switch {
			case r.clears != nil:
				entry.message = "c " + strconv.FormatUint(generation, 10) + " " + r.clears.Name
				s.adoptClear(r.clears.Name, generation)
			case r.tags:
				entry.generation = generation
				s.hearTag(entry)
			case r.commands != nil:
				r.commands[i].SetVal(verdicts[i])
			case server != "" && r.server != server:
				r.err = errReplaced
			}
			if verdicts[i] != "o" {
				logged = append(logged, entry)
			}
		}
		verdicts = verdicts[len(r.entries):]
	}
	if slices.ContainsFunc(requests, func(r *appendRequest) bool { return r.tags }) {
		s.appendedTags(generation, transport.Number(fields[5]))
	}
	if len(logged) > 0 {
		end := tip.checkpoint(epoch, s.history.currentServer())
		s.history.unread.add(end, logged)
		s.history.lastAppend.Store(&end)
	}
	return nil
}
