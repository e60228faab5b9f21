package fleettest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
)

// measureRecovery reports the time from the return of outage, which is when Redis
// works again, until the instance uses it. Each turn takes seconds: use -benchtime 10x.
func measureRecovery(b *testing.B, deploy func() (url string, outage func(*instance))) {
	var total, worst time.Duration
	for b.Loop() {
		url, outage := deploy()
		in := join(b, newDatabase(), l2.Config{URL: url, Timeout: defaultTimeout})
		stop := traffic(b, span(0, 100), in)
		time.Sleep(200*time.Millisecond + rand.N(time.Second)) // connections open, and the phase of the probes varies
		outage(in)
		back := time.Now()
		for !in.redis().Up {
			if time.Sleep(time.Millisecond); time.Since(back) > patience {
				b.Fatalf("no recovery: %+v", *in.redis())
			}
		}
		took := time.Since(back)
		total, worst = total+took, max(worst, took)
		stop()
		_ = in.Group().Close()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "mean-ms")
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}

// stayDown lasts long enough for go-redis to slow its dialling to once a second.
func stayDown(in *instance) {
	in.awaitDown()
	time.Sleep(2*time.Second + rand.N(time.Second))
}

func BenchmarkRecoveryAfterReturn(b *testing.B) {
	for name, revive := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Restart, "frozen": (*redistest.Server).Thaw} {
		b.Run(name, func(b *testing.B) {
			server := redistest.Start(b)
			measureRecovery(b, func() (string, func(*instance)) {
				return server.URL(), func(in *instance) {
					deaths[name](server)
					stayDown(in)
					revive(server)
				}
			})
		})
	}
}

// A firewall forgets the open connections, and new ones work. The clock starts when the instance gives Redis up.
func BenchmarkRecoveryAfterSilentDrop(b *testing.B) {
	server := redistest.Start(b)
	measureRecovery(b, func() (string, func(*instance)) {
		link := proxyTo(b, server)
		return "redis://" + link.Addr(), func(in *instance) {
			link.HoldExisting()
			in.awaitDown()
		}
	})
}

// turn ends the servers of one turn of a benchmark before the next begins.
type turn struct {
	testing.TB
	cleanups []func()
}

func (t *turn) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *turn) end() {
	for ; len(t.cleanups) > 0; t.cleanups = t.cleanups[:len(t.cleanups)-1] {
		t.cleanups[len(t.cleanups)-1]()
	}
}

// The clock starts when the replica says that it is a master, which is before all others have heard.
func BenchmarkRecoveryAfterPromotion(b *testing.B) {
	for topology, deploy := range topologies {
		for death, die := range deaths {
			b.Run(topology+"/"+death, func(b *testing.B) {
				servers := &turn{TB: b}
				defer servers.end()
				measureRecovery(b, func() (string, func(*instance)) {
					servers.end()
					d := deploy(servers)
					old := d.masterOfLog()
					replica := d.replicaOf(old).Client()
					return d.url, func(in *instance) {
						die(old)
						in.awaitDown()
						eventually(b, func() error { return checkIsMaster(replica) })
					}
				})
			})
		}
	}
}

func checkIsMaster(server *redis.Client) error {
	if role := server.InfoMap(ctx, "replication").Item("Replication", "role"); role != "master" {
		return fmt.Errorf("its role is %q", role)
	}
	return nil
}
