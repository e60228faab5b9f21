package redistest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// WaitForReplica returns once a replica holds every write that this master had
// taken when it was called.
func (s *Server) WaitForReplica() {
	s.t.Helper()
	written, err := s.replicationField("master_repl_offset")
	must(s.t, "read the master's offset", err)
	want, err := strconv.ParseInt(written, 10, 64)
	must(s.t, "read the master's offset", err)
	await(s.t, "the replica of "+s.Addr(), func() error {
		replica, err := s.replicationField("slave0")
		if err != nil {
			return err
		}
		fields, _ := url.ParseQuery(strings.ReplaceAll(replica, ",", "&"))
		// An offset of zero may mean that the replica has yet to confirm its first sync.
		got, _ := strconv.ParseInt(fields.Get("offset"), 10, 64)
		if fields.Get("state") != "online" || got < max(want, 1) {
			return fmt.Errorf("it is at %q, and the master at %d", replica, want)
		}
		return nil
	})
}

func (s *Server) replicationField(name string) (string, error) {
	info := s.client.InfoMap(context.Background(), "replication")
	return info.Item("Replication", name), info.Err()
}

// checkPromoted returns nil if s has replaced old as a master.
func (s *Server) checkPromoted(old *Server) error {
	if s == old {
		return errors.New("the master has not changed")
	}
	role, err := s.replicationField("role")
	if err == nil && role != "master" {
		return fmt.Errorf("%s is a %s", s.Addr(), role)
	}
	return err
}

// agreedMaster returns the candidate whose address all answering witnesses give.
func agreedMaster(candidates, witnesses []*Server, ask func(*Server) (string, error)) (*Server, error) {
	named := map[string]bool{}
	for _, witness := range answering(witnesses) {
		addr, err := ask(witness)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", witness.Addr(), err)
		}
		named[addr] = true
	}
	for _, candidate := range candidates {
		if len(named) == 1 && named[candidate.Addr()] {
			return candidate, nil
		}
	}
	return nil, fmt.Errorf("no agreement on the master: %v", named)
}

// awaitMaster waits until find names a master, and one other than old if old is given.
func awaitMaster(t TB, old *Server, find func() (*Server, error)) (master *Server) {
	t.Helper()
	await(t, "a master", func() (err error) {
		if master, err = find(); err != nil || old == nil {
			return err
		}
		return master.checkPromoted(old)
	})
	return master
}

// pair is a master and its replica, in either order.
type pair [2]*Server

func (p pair) other(s *Server) *Server {
	if s == p[0] {
		return p[1]
	}
	return p[0]
}

func addrs(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.Addr()
	}
	return list
}
