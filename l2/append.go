package l2

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/wire"
)

// A log entry has one field, named after the format's version. Its value is one of
//
//	k <instance> <cache> <key>   a key was written
//	c <generation> <cache>       a cache was cleared
//	e <epoch> <rewound>          Redis lost writes
//	w                            the switches or the members changed
const logField = "1"

// replacedError means that the server which took an append is not the one which changed the entries.
type replacedError struct{ by string }

func (replacedError) Error() string { return "redis restarted or failed over during the write" }

type appendRequest struct {
	messages []any
	// server is the Redis that confirmed the entries' changes. Another one may not have them.
	server string
	clears *Space
	err    error
	done   chan struct{}
}

func (r *appendRequest) size() int { return len(r.messages) }

func (sp *Space) keysRequest(server string, keys []string) *appendRequest {
	request := &appendRequest{messages: make([]any, len(keys)), server: server, done: make(chan struct{})}
	for i, key := range keys {
		request.messages[i] = "k " + sp.store.instance + " " + sp.name + " " + key
	}
	return request
}

func (sp *Space) clearRequest() *appendRequest {
	return &appendRequest{messages: []any{"c " + sp.name}, clears: sp, done: make(chan struct{})}
}

// submit appends within the time budget.
func (s *Store) submit(ctx context.Context, request *appendRequest) error {
	if err := await(ctx, s, new(wire.Budget), s.appends, request, request.done); err != nil {
		return err
	}
	return request.err
}

// submitPatiently appends whatever the breaker says, for the outbox.
func (s *Store) submitPatiently(ctx context.Context, request *appendRequest) error {
	for in := s.appends.In; ; {
		select {
		case in <- request:
			in = nil
			s.appends.Ring()
		case <-request.done:
			return request.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// runAppends has one caller, so each append can check that the one before it is still there.
func (s *Store) runAppends(requests []*appendRequest) {
	args := s.history.auditArgs(s.cfg.LogLength, s.history.ownAnchor())
	for _, r := range requests {
		args = append(args, r.messages...)
	}
	c := appendScript.on(s.controlKeys[:2], args...)
	_ = s.run(c)
	reply, err := s.adoptAudit(c)
	if err == nil {
		s.history.appended(anchor{id: reply.id, epoch: reply.epoch})
	}
	for _, r := range requests {
		switch {
		case err != nil:
			r.err = err
		case r.clears != nil:
			s.adoptClear(r.clears.name, reply.number)
		case r.server != reply.server:
			r.err = replacedError{by: reply.server}
		}
		if r.err == nil {
			s.history.sent.Add(uint64(len(r.messages)))
		}
		close(r.done)
	}
}

// auditReply is what the log's scripts return.
type auditReply struct {
	epoch  uint64
	server string
	id     string   // append: the last entry added; sync: where to resume after a gap
	number uint64   // append: the generation of the clears; sync: the number of instances
	state  []string // sync: the shared state's fields and values
}

// adoptAudit reads the reply to a script that has run, and takes over its epoch.
func (s *Store) adoptAudit(c command) (auditReply, error) {
	fields, err := c.StringSlice()
	if err != nil {
		return auditReply{}, err
	}
	if len(fields) < 5 {
		return auditReply{}, fmt.Errorf("the log's script returned %d fields", len(fields))
	}
	reply := auditReply{number(fields[0]), fields[2], fields[3], number(fields[4]), fields[5:]}
	s.adoptEpoch(reply.epoch, number(fields[1]))
	return reply, nil
}
