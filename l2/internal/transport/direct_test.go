package transport

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

const rowKey = "shop:row"

func (r *rig) get(ctx context.Context, attempt *wire.Attempt, key string) (string, error) {
	get := Plain("get", key)
	if err := r.Send(ctx, attempt, Request{Commands: []Command{get}, Reads: true}).First(); err != nil {
		return "", err
	}
	return get.Text()
}

func (r *rig) wantValue(t *testing.T, key, want string) {
	t.Helper()
	if got, err := r.get(ctx, new(wire.Attempt), key); got != want || err != nil {
		t.Errorf("%s: got %q and %v, want %q", key, got, err, want)
	}
}

// openLine stores "row" under the key, and reads it until its lane has a line.
func (r *rig) openLine(t *testing.T, key string) (ln *line) {
	t.Helper()
	if err := r.Run(Plain("set", key, "row")); err != nil {
		t.Fatal(err)
	}
	l := &r.ShardOf(key).reads
	redistest.Eventually(t, "a line is open", func() bool {
		for range readsPerLine {
			_ = r.read(key)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		ln = l.line
		return ln != nil && ln.life.Err() == nil && len(l.pipelines) == 0
	})
	return ln
}

func (ln *line) trips() uint32 { return ln.client.PoolStats().Hits }

func behindProxy(t *testing.T, server *redistest.Server) (*faultproxy.Proxy, string) {
	t.Helper()
	proxy, err := faultproxy.Start(server.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Close)
	return proxy, "redis://" + proxy.Addr()
}

func TestLoneReadsGoOverALine(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{
		"server":  redistest.Start(t).URL() + "/3",
		"cluster": redistest.StartCluster(t).URL(),
	} {
		r := connect(t, url)
		ln := r.openLine(t, rowKey)
		before := ln.trips()
		for range 10 {
			r.wantValue(t, rowKey, "row")
		}
		if got := ln.trips() - before; got != 10 {
			t.Errorf("%s: %d of 10 reads went over the line", name, got)
		}
	}
}

// A line would go on reading the old master after a failover, while writes already go to the new one.
func TestNoLineOpensUnderSentinel(t *testing.T) {
	t.Parallel()
	sh := connect(t, redistest.StartSentinel(t).URL()).LogShard()
	if client := sh.master.Single(t.Context(), time.Second); client != nil {
		t.Error("it has a client for one")
		_ = client.Close()
	}
}

func TestALineHasOneCallerAtATime(t *testing.T) {
	t.Parallel()
	r := connect(t, redistest.Start(t).URL())
	ln, l := r.openLine(t, rowKey), &r.LogShard().reads
	if first, second := l.takeLine(0), l.takeLine(0); first != ln || second != nil {
		t.Errorf("two callers got %p and %p, and the line is %p", first, second, ln)
	}
	l.returnLine(ln)
}

func TestSuppliedClientCarriesAllReads(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr()})
	t.Cleanup(func() { _ = client.Close() })
	r := connectWith(t, wire.Config{Client: client, Timeout: 2 * time.Second})
	const reads = 20 * readsPerLine
	for range reads {
		_ = r.read(rowKey)
	}
	if stats := client.PoolStats(); stats.Hits+stats.PipelineStats.Hits+stats.PipelineStats.Misses < reads {
		t.Errorf("for %d reads: %+v, and %+v", reads, stats, stats.PipelineStats)
	}
}

// The Timeout is so long that only the caller's context can end the read within the test.
func TestCallerLeavesALineThatIsSilent(t *testing.T) {
	t.Parallel()
	proxy, url := behindProxy(t, redistest.Start(t))
	r := connectWith(t, wire.Config{URL: url, Timeout: time.Hour})
	for range 2 {
		ln := r.openLine(t, rowKey)
		proxy.StallReplies()
		leaving, leave := context.WithCancel(ctx)
		left := make(chan error, 1)
		var attempt wire.Attempt
		before := ln.trips()
		go func() {
			_, err := r.get(leaving, &attempt, rowKey)
			left <- err
		}()
		redistest.Eventually(t, "the read is on the line", func() bool { return ln.trips() > before })
		leave()
		redistest.Eventually(t, "the caller has left", func() bool { return len(left) > 0 })
		if err := <-left; !errors.Is(err, context.Canceled) || attempt.TimedOut || r.Health().Failures > 0 {
			t.Errorf("got %v, %+v and %+v", err, attempt, r.Health())
		}
		proxy.Resume()
		if err := r.Run(Plain("set", "shop:other", "other")); err != nil {
			t.Fatal(err)
		}
		r.wantValue(t, "shop:other", "other") // and not the reply that was held up
	}
}

// The socket's own timeout is five Timeouts here, and would come with an error of the network.
func TestWatchdogEndsAReadOnALine(t *testing.T) {
	t.Parallel()
	proxy, url := behindProxy(t, redistest.Start(t))
	r := connectWith(t, wire.Config{URL: url, Timeout: 200 * time.Millisecond})
	r.openLine(t, rowKey)
	proxy.Stall()
	var attempt wire.Attempt
	if _, err := r.get(ctx, &attempt, rowKey); err != ErrTimeout || !attempt.TimedOut { //nolint:errorlint // it must wrap nothing
		t.Errorf("got %v and %+v", err, attempt)
	}
}

func TestReadOutlivesItsLine(t *testing.T) {
	t.Parallel()
	proxy, url := behindProxy(t, redistest.Start(t))
	r := connect(t, url)
	r.openLine(t, rowKey)
	proxy.Cut()
	r.wantValue(t, rowKey, "row")
}

func TestLineClosesWhenItsShardGoesOutOfUse(t *testing.T) {
	t.Parallel()
	r := connect(t, redistest.Start(t).URL())
	ln := r.openLine(t, rowKey)
	r.LogShard().Fail(errNotYet)
	redistest.Eventually(t, "the shard is in use", r.AllUp)
	before := ln.trips()
	if r.wantValue(t, rowKey, "row"); ln.trips() != before {
		t.Error("the read went over a line from before the outage")
	}
}

func TestIdleLineCloses(t *testing.T) {
	t.Parallel()
	ln := connect(t, redistest.Start(t).URL()).openLine(t, rowKey)
	if !wait.For(ln.life.Done(), 6*lineIdle) {
		t.Fatal("it is still open")
	}
	redistest.Eventually(t, "its client is closed", func() bool { return errors.Is(ln.client.Ping(ctx).Err(), redis.ErrClosed) })
}

func TestLineDoesNotReadADemotedMaster(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := connect(t, server.URL())
	r.openLine(t, rowKey)
	host, port, _ := strings.Cut(server.Addr(), ":")
	if err := server.Client().ReplicaOf(ctx, host, port).Err(); err != nil {
		t.Fatal(err)
	}
	if got, err := r.get(ctx, new(wire.Attempt), rowKey); err == nil {
		t.Errorf("got %q", got)
	}
}

func TestReadOnALineFollowsItsKey(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	r := connect(t, cluster.URL())
	r.openLine(t, rowKey)
	cluster.BeginMigration(rowKey).Move(rowKey)
	r.wantValue(t, rowKey, "row")
}

func TestCallersWhoComeAndGoGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	r := connect(t, redistest.Start(t).URL())
	r.openLine(t, rowKey)
	var callers sync.WaitGroup
	for n := range 4 {
		key := "shop:" + strconv.Itoa(n)
		if err := r.Run(Plain("set", key, key)); err != nil {
			t.Fatal(err)
		}
		callers.Go(func() {
			for i := range 500 {
				patience := time.Minute
				if n == 0 && i > 400 {
					patience = time.Duration(i-400) * 2 * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(ctx, patience)
				if got, err := r.get(ctx, new(wire.Attempt), key); got != key && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
					t.Errorf("%s: got %q and %v", key, got, err)
				}
				cancel()
				time.Sleep(time.Duration(i%4) * 300 * time.Microsecond)
			}
		})
	}
	callers.Wait()
}
