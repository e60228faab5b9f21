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

// checkPromoted returns nil if s is a master and is not old.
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

// agreedMaster asks each running observer for the master's address, and returns the candidate that they all name.
func agreedMaster(candidates, observers []*Server, ask func(*Server) (string, error)) (*Server, error) {
	named := map[string]bool{}
	for _, observer := range answering(observers) {
		addr, err := ask(observer)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", observer.Addr(), err)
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

// awaitMaster waits until find returns a master. If old is not nil, it waits for a different
// server, which itself reports that it is a master.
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
