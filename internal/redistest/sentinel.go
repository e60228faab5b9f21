package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name by which the sentinels know the master.
const MasterName = "tiercache"

const (
	sentinelCount  = 3
	sentinelConfig = `bind %[1]s
port %[2]s
sentinel monitor %[3]s %[1]s %[4]s 2
sentinel down-after-milliseconds %[3]s 1000
sentinel failover-timeout %[3]s 2000
`
)

// Sentinel is a master, a replica and three sentinels, which take the
// master to have failed after a second of silence.
type Sentinel struct {
	t         TB
	nodes     pair
	sentinels []*Server
}

// StartSentinel returns, in two or three seconds, servers that are ready to fail
// over. The extra arguments go to the master and the replica.
func StartSentinel(t TB, extraArgs ...string) *Sentinel {
	t.Helper()
	master := Start(t, extraArgs...)
	replica := Start(t, append([]string{"--replicaof", host, master.port}, extraArgs...)...)
	// A sentinel that finds no replica at first looks again only after ten seconds.
	await(t, "the replica to connect", func() error {
		link, err := replica.replicationField("master_link_status")
		if err == nil && link != "up" {
			return fmt.Errorf("its link is %s", link)
		}
		return err
	})
	s := &Sentinel{t: t, nodes: pair{master, replica}}
	for range sentinelCount {
		s.sentinels = append(s.sentinels, startSentinel(t, master))
	}
	for _, sentinel := range s.sentinels {
		await(t, "the sentinels to meet", sentinel.checkSentinelReady)
	}
	master.WaitForReplica()
	return s
}

func startSentinel(t TB, master *Server) *Server {
	t.Helper()
	s := newServer(t)
	s.start(func() []string {
		path := filepath.Join(s.dir, "sentinel.conf")
		config := fmt.Appendf(nil, sentinelConfig, host, s.port, MasterName, master.port)
		must(t, "configure a sentinel", os.WriteFile(path, config, 0o600))
		return []string{path, "--sentinel"}
	})
	return s
}

func (s *Server) checkSentinelReady() error {
	view := redis.NewMapStringStringCmd(context.Background(), "sentinel", "master", MasterName)
	if err := s.client.Process(context.Background(), view); err != nil {
		return err
	}
	if v := view.Val(); v["num-slaves"] != "1" || v["num-other-sentinels"] != fmt.Sprint(sentinelCount-1) {
		return fmt.Errorf("%s knows only %v", s.Addr(), v)
	}
	return nil
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrs(s.sentinels) }

// URL returns redis+sentinel://host:port?master_name=NAME&addr=host:port&addr=host:port.
func (s *Sentinel) URL() string {
	all := s.Addrs()
	return "redis+sentinel://" + all[0] + "?master_name=" + MasterName + "&addr=" + strings.Join(all[1:], "&addr=")
}

// Master returns the server that the sentinels agree is the master.
func (s *Sentinel) Master() *Server {
	s.t.Helper()
	return awaitMaster(s.t, nil, s.findMaster)
}

// Replica returns the server that is not the master.
func (s *Sentinel) Replica() *Server {
	s.t.Helper()
	return s.nodes.other(s.Master())
}

// WaitForPromotion returns the new master, once every sentinel names it in place of old.
func (s *Sentinel) WaitForPromotion(old *Server) *Server {
	s.t.Helper()
	return awaitMaster(s.t, old, s.findMaster)
}

func (s *Sentinel) findMaster() (*Server, error) {
	return agreedMaster(s.nodes[:], s.sentinels, func(sentinel *Server) (string, error) {
		addr, err := sentinel.client.Do(context.Background(), "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
		if err != nil {
			return "", err
		}
		return net.JoinHostPort(addr[0], addr[1]), nil
	})
}
