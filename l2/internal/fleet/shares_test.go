package fleet

import (
	"errors"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	ledgerKey       = "shop:#{shop}:shares1"
	ledgerMembers   = "shop:#{shop}:members"
	ledgerStartedAt = 1_700_000_000_000
)

// clockedShares is the script with its clock in two more arguments.
var clockedShares = redis.NewScript(strings.Replace(sharesScript.Source, "redis.call('TIME')", "{ARGV[10], ARGV[11]}", 1))

func exchangeAt(client *redis.Client, now time.Time, instance string, report wire.ShareReport) (shareReply, error) {
	args := append(shareArgs(instance, report), now.Unix(), now.Nanosecond()/1000)
	return replyTo(report, clockedShares.Run(ctx, client, []string{ledgerKey, ledgerMembers}, args...))
}

// ledger is a fleet whose reports a test makes one by one, 10 ms apart.
type ledger struct {
	*testing.T
	redis *redis.Client
	now   time.Time
	last  map[string]wire.ShareGrant
}

func newLedger(t *testing.T, client *redis.Client, instances ...string) *ledger {
	l := &ledger{T: t, redis: client, now: time.UnixMilli(ledgerStartedAt), last: map[string]wire.ShareGrant{}}
	for _, instance := range instances {
		l.must(client.ZAdd(ctx, ledgerMembers, redis.Z{Score: 1, Member: instance}).Err())
		l.last[instance] = wire.ShareGrant{Weight: 1}
	}
	return l
}

func (l *ledger) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *ledger) wantGrant(instance string, wanted, weight float64) {
	l.Helper()
	last := l.last[instance]
	l.now = l.now.Add(10 * time.Millisecond)
	grant, err := exchangeAt(l.redis, l.now, instance,
		wire.ShareReport{Serial: last.Serial + 1, Held: last.Weight, Wanted: wanted, Instances: len(l.last), Last: last})
	l.must(err)
	if l.last[instance] = grant.ShareGrant; grant.Weight != weight {
		l.Fatalf("%s got %+v, want the weight %v", instance, grant, weight)
	}
}

// lend has A borrow all that B can spare.
func (l *ledger) lend() {
	l.Helper()
	l.wantGrant("B", 0, 1)
	l.wantGrant("A", 2, 1)
	l.wantGrant("B", 0, 0.1)
	l.wantGrant("A", 2, 1) // B may not have heard
	l.wantGrant("B", 0, 0.1)
	l.wantGrant("A", 2, 1.9)
}

func TestShareIsGivenUpBeforeAnotherGetsIt(t *testing.T) {
	for name, addr := range map[string]func(*testing.T) string{
		"redis":     func(t *testing.T) string { return redistest.Start(t).Addr() },
		"miniredis": func(t *testing.T) string { return miniredis.RunT(t).Addr() },
	} {
		t.Run(name, func(t *testing.T) {
			client := redis.NewClient(&redis.Options{Addr: addr(t)})
			defer client.Close()
			l := newLedger(t, client, "A", "B")
			l.lend()
			l.wantGrant("B", 1, 0.1)
			l.wantGrant("A", 2, 1)
			l.wantGrant("B", 1, 0.1)
			l.wantGrant("A", 2, 1)
			l.wantGrant("B", 1, 1)

			l.must(client.ZRem(ctx, ledgerMembers, "B").Err())
			delete(l.last, "B")
			l.wantGrant("A", 2, 1)
			if client.HExists(ctx, ledgerKey, "B").Val() {
				t.Error("the record of an instance that has left is still there")
			}
		})
	}
}

// These fields are read by other releases during a rolling deploy. To change them, give the key a new version.
func TestLedgerFormat(t *testing.T) {
	client := redistest.Start(t).Client()
	golden := map[string]string{
		"A":      "3 1700000000060 1700000000040 1900 2000 2",
		"B":      "3 1700000000050 1700000000030 100 100 2",
		"calm":   "1700000000019",
		"round":  "1700000000060 2 0 1000 1900 1000 0 0",
		"server": regexp.MustCompile(`master_replid:(\w+)`).FindStringSubmatch(client.Info(ctx, "replication").Val())[1],
	}
	l := newLedger(t, client, "A", "B")
	l.lend()
	if got := client.HGetAll(ctx, ledgerKey).Val(); !maps.Equal(got, golden) {
		t.Fatalf("Redis has %q, want %q", got, golden)
	}
	l.must(client.Del(ctx, ledgerKey).Err())
	l.must(client.HSet(ctx, ledgerKey, golden).Err())
	l.wantGrant("A", 2, 1.9)
	if life := client.PTTL(ctx, ledgerKey).Val(); life <= 0 {
		t.Errorf("the ledger's TTL is %v", life)
	}
}

func TestLedgerThatMayHaveForgottenALoanMakesNone(t *testing.T) {
	for name, damage := range map[string][]any{
		"deleted":         {"del", ledgerKey},
		"of another type": {"set", ledgerKey, "hello"},
		"garbled":         {"hset", ledgerKey, "B", "1 2 x", "round", "nan"},
		"rolled back":     {"hset", ledgerKey, "A", "2 1700000000040 1700000000020 1000 2000 2", "B", "2 1700000000030 1700000000010 1000 100 2"},
		"on a new server": {"hset", ledgerKey, "server", "0123", "A", "3 1700000000060 1700000000040 1000 2000 2"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(t, redistest.Start(t).Client(), "A", "B")
			l.lend()
			l.must(l.redis.Do(ctx, damage...).Err())
			l.wantGrant("B", 1, 0.1)
			l.now = l.now.Add(wire.LoanLife + time.Millisecond)
			l.wantGrant("B", 1, 1)
		})
	}
}

func TestLateReportChangesNothing(t *testing.T) {
	l := newLedger(t, redistest.Start(t).Client(), "A", "B")
	l.lend()
	if _, err := exchangeAt(l.redis, l.now, "A", wire.ShareReport{Serial: 2, Held: 1, Instances: 2}); !errors.Is(err, errLateReport) {
		t.Fatalf("got error %v, want %v", err, errLateReport)
	}
	l.wantGrant("B", 1, 0.1)
}

func TestLendingGoesOnWhenRedisIsFull(t *testing.T) {
	l := newLedger(t, redistest.Start(t).Client(), "A", "B")
	l.must(l.redis.ConfigSet(ctx, "maxmemory", "1").Err())
	l.lend()
}

func TestLargeFleetReadsTheWholeLedgerRarely(t *testing.T) {
	instances := make([]string, 200)
	for i := range instances {
		instances[i] = strconv.Itoa(i)
	}
	l := newLedger(t, redistest.Start(t).Client(), instances...)
	for round := range uint64(5) {
		if round == 1 {
			l.must(l.redis.ConfigResetStat(ctx).Err())
		}
		for _, instance := range instances {
			l.now = l.now.Add(250 * time.Millisecond / 200)
			_, err := exchangeAt(l.redis, l.now, instance, wire.ShareReport{Serial: round + 1, Held: 1, Wanted: 2, Instances: 200})
			l.must(err)
		}
	}
	stats := l.redis.Info(ctx, "commandstats").Val()
	if !strings.Contains(stats, "cmdstat_hgetall:calls=5,") {
		t.Errorf("want 5 reads of the whole ledger for a second's 800 reports, got\n%s", stats)
	}
	t.Log(regexp.MustCompile(`cmdstat_evalsha:.*`).FindString(stats))
}

func TestSharesAreExchangedOnCluster(t *testing.T) {
	in := join(t, redistest.StartCluster(t).URL(), "a")
	grant, err := in.ExchangeShare(ctx, wire.ShareReport{Serial: 1, Held: 1, Wanted: 1e300, Instances: 1})
	if want := (wire.ShareGrant{Serial: 1, At: grant.At, Weight: 1, Fallback: 1, Reach: 1}); err != nil || grant != want || grant.At == 0 {
		t.Errorf("got %+v and error %v, want %+v", grant, err, want)
	}
}

func TestEvictedCountOfTheFleetCallsForReports(t *testing.T) {
	client := redistest.Start(t).Client()
	l := newLedger(t, client, "A", "B")
	l.lend()
	l.must(client.Del(ctx, ledgerMembers).Err())
	last := l.last["A"]
	reply, err := exchangeAt(client, l.now.Add(10*time.Millisecond), "A",
		wire.ShareReport{Serial: last.Serial + 1, Held: last.Weight, Wanted: 2, Instances: 2, Last: last})
	if l.must(err); !reply.needsCall {
		t.Errorf("got %+v", reply)
	}
}
