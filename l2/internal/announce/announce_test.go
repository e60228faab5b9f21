package announce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/leaktest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	stateKey, headField, bodyKey = "shop:#{shop}:state", "announced1:a", "shop:#{shop}:announced1:a"
	// A record with the long lease is sent only when it changes, and lapses only when a test says so.
	short, long = 200 * time.Millisecond, time.Hour
)

var ctx = context.Background()

func TestMain(m *testing.M) { leaktest.Main(m) }

// outbox notes what is carried out.
type outbox struct {
	mu     sync.Mutex
	done   []string
	unsent map[string]bool // by "<cache> <key>"
	before func() error    // runs before each deletion
	asked  atomic.Int64    // for terms, which each request does once for a cache
}

func (o *outbox) Terms(cache string) string {
	o.asked.Add(1)
	return strconv.Itoa(len(cache))
}

func (o *outbox) Unsent(cache, key string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unsent[cache+" "+key]
}

func (o *outbox) HasKeys(cache string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(o.unsent)), func(key string) bool { return strings.HasPrefix(key, cache+" ") })
}

func (o *outbox) setUnsent(keys ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unsent = map[string]bool{}
	for _, key := range keys {
		o.unsent[key] = true
	}
}

func (o *outbox) DeleteAs(writer, cache, terms string, keys []string) error {
	if o.before != nil {
		if err := o.before(); err != nil {
			return err
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, key := range keys {
		o.done = append(o.done, fmt.Sprintf("%s %s(%s) %s", writer, cache, terms, key))
	}
	return nil
}

func (o *outbox) ClearNow(cache string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done = append(o.done, "clear "+cache)
	return nil
}

// instance is this part alone. Its heartbeats are made by hand.
type instance struct {
	*Announcer
	*testing.T
	box   *outbox
	url   string
	redis *redis.Client
}

func connect(url string) (*transport.Transport, error) {
	tr, err := transport.New(wire.Config{URL: url, Prefix: "shop", Timeout: 3 * time.Second}, slog.New(slog.DiscardHandler))
	if err == nil {
		tr.Start(func(*transport.Shard) error { return nil }, func(bool) {})
	}
	return tr, err
}

func startAt(t *testing.T, url string, server *redistest.Server, name string, lease time.Duration) instance {
	tr, err := connect(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(tr.Close)
	redistest.Eventually(t, "Redis is in use", tr.Up)
	in := instance{T: t, box: new(outbox), url: url, redis: server.Client()}
	in.Announcer = New(tr, in.box, name)
	in.lease = lease
	in.Start()
	return in
}

// pair is a writer "a" and a carrier "b".
func pair(t *testing.T, lease time.Duration, redisArgs ...string) (a, b instance) {
	t.Parallel()
	server := redistest.Start(t, redisArgs...)
	return startAt(t, server.URL(), server, "a", lease), startAt(t, server.URL(), server, "b", long)
}

func (in instance) kill() { in.t.Close() }

func (in instance) close() {
	in.Close(func() (*transport.Transport, error) { return connect(in.url) })
	in.t.Close()
}

func (in instance) heartbeat() {
	in.Adopt(in.redis.HGetAll(ctx, stateKey).Val(), uint64(in.redis.Time(ctx).Val().UnixMilli()))
	in.AwaitCarried(ctx)
}

// The methods from here on are about the record of "a".

func (in instance) head() string { return in.redis.HGet(ctx, stateKey, headField).Val() }

func (in instance) lapse() {
	_, rest, _ := strings.Cut(in.head(), " ")
	in.redis.HSet(ctx, stateKey, headField, "1 "+rest)
}

func (in instance) items() []string {
	fields := slices.DeleteFunc(in.redis.HKeys(ctx, bodyKey).Val(), func(field string) bool { return field == "revision" })
	return slices.Sorted(slices.Values(fields))
}

func (in instance) wantItems(want ...string) {
	in.Helper()
	if got := in.items(); !slices.Equal(got, want) || (in.head() == "") != (want == nil) {
		in.Fatalf("the record is %q with %.20q, want %q", in.head(), got[:min(len(got), 10)], want)
	}
}

func (in instance) awaitItems(want ...string) {
	in.Helper()
	redistest.Eventually(in.T, fmt.Sprintf("the record has %q", want), func() bool {
		return slices.Equal(in.items(), want) && (in.head() == "") == (want == nil)
	})
}

func (in instance) wantCarried(want ...string) {
	in.Helper()
	in.heartbeat()
	in.box.mu.Lock()
	defer in.box.mu.Unlock()
	if got := slices.Sorted(slices.Values(in.box.done)); !slices.Equal(got, want) {
		in.Fatalf("carried out %q, want %q", got, want)
	}
	in.box.done = nil
}

func numbers(n int) (keys []string) {
	for i := range n {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

// These texts are in users' Redis servers, and are read by other releases. To change them, give the format a new version.
var goldenBody = map[string]string{"revision": "2", "k users a b": "5", "k users ": "5", "c orders": "6"}

const goldenHead = " 2 orders users"

func TestRecordIsWrittenInItsGoldenFormat(t *testing.T) {
	a, _ := pair(t, long)
	n := a.Begin()
	n.Add(ctx, "users", "a b", "")
	n.AddClear(ctx, "orders")
	// A change of the shards renews the record too, so the revision may be higher.
	state := a.redis.TxPipeline()
	head, body, life := state.HGet(ctx, stateKey, headField), state.HGetAll(ctx, bodyKey), state.PTTL(ctx, bodyKey)
	_, _ = state.Exec(ctx)
	want := maps.Clone(goldenBody)
	want["revision"] = body.Val()["revision"]
	if !regexp.MustCompile(`^\d{13} `+want["revision"]+goldenHead[2:]+`$`).MatchString(head.Val()) || !maps.Equal(body.Val(), want) || life.Val() <= 0 {
		t.Errorf("the record is %q with %q, for %v", head.Val(), body.Val(), life.Val())
	}
}

func TestGoldenRecordIsCarriedOut(t *testing.T) {
	_, b := pair(t, long)
	b.redis.HSet(ctx, stateKey, headField, "1700000000000"+goldenHead)
	b.redis.HSet(ctx, bodyKey, goldenBody)
	b.wantCarried("a~b users(5) ", "a~b users(5) a b", "clear orders")
	b.wantItems()
}

func TestKeyStaysUntilItsLastAnnouncementEnds(t *testing.T) {
	a, b := pair(t, long)
	first, second := a.Begin(), a.Begin()
	first.Add(ctx, "users", "1", "2", "2")
	second.Add(ctx, "users", "2", "3")
	a.wantItems("k users 1", "k users 2", "k users 3")
	b.wantCarried()
	first.End(true)
	first.Add(ctx, "users", "late")
	a.awaitItems("k users 2", "k users 3")
	second.End(true)
	a.awaitItems()
}

func TestLeaseIsRenewedUntilTheInstanceDies(t *testing.T) {
	a, b := pair(t, short)
	a.Begin().Add(ctx, "users", "1")
	for range 3 {
		head := a.head()
		redistest.Eventually(t, "the lease is renewed", func() bool { return a.head()[:13] > head[:13] })
	}
	a.kill()
	time.Sleep(2 * short)
	b.wantCarried("a~b users(5) 1")
	b.wantItems()
}

func TestIdleInstanceSendsNothing(t *testing.T) {
	a, b := pair(t, short)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	n.End(true)
	a.awaitItems()
	a.redis.ConfigResetStat(ctx)
	a.Begin().End(true)
	b.heartbeat()
	time.Sleep(2 * short)
	if stats := a.redis.Info(ctx, "commandstats").Val(); strings.Contains(stats, "cmdstat_eval") {
		t.Errorf("scripts have run:\n%s", stats)
	}
}

func TestRecordOutlivesACarrierThatFails(t *testing.T) {
	a, b := pair(t, long)
	a.Begin().Add(ctx, "users", "1")
	a.kill()
	b.lapse()
	lapsed := b.redis.HGetAll(ctx, stateKey).Val()
	b.box.before = func() error { return errors.New("no answer") }
	b.wantCarried()
	b.wantItems("k users 1")

	b.box.before = nil
	b.Adopt(lapsed, 2) // as another instance's heartbeat saw it before the claim
	b.AwaitCarried(ctx)
	b.wantCarried()
	b.lapse()
	b.wantCarried("a~b users(5) 1")
}

func TestCarrierLeavesARecordThatHasChangedSinceItWasRead(t *testing.T) {
	a, b := pair(t, long)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	b.lapse()
	b.box.before = func() error { n.Add(ctx, "users", "2"); return nil }
	b.wantCarried("a~b users(5) 1")
	b.wantItems("k users 1", "k users 2")
}

func TestLiveInstanceAnnouncesAgainWhatRedisHasLost(t *testing.T) {
	for name, lose := range map[string]func(instance){
		"carried out":  func(in instance) { in.redis.Del(ctx, stateKey, bodyKey) },
		"body evicted": func(in instance) { in.redis.Del(ctx, bodyKey) },
		"foreign body": func(in instance) { in.redis.Set(ctx, bodyKey, "x", 0) },
		"gone back": func(in instance) {
			in.redis.Eval(ctx, `redis.call('HSET', KEYS[1], ARGV[1], '1 1 users') redis.call('HSET', KEYS[2], 'revision', '1')
				redis.call('HDEL', KEYS[2], 'k users 2')`, []string{stateKey, bodyKey}, headField)
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, _ := pair(t, short)
			n := a.Begin()
			n.Add(ctx, "users", "1")
			n.Add(ctx, "users", "2")
			lose(a)
			a.awaitItems("k users 1", "k users 2")
		})
	}
}

// behindProxy is a writer "a" whose link to Redis can fail.
func behindProxy(t *testing.T) (instance, *faultproxy.Proxy) {
	t.Parallel()
	server := redistest.Start(t)
	link, err := faultproxy.Start(server.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(link.Close)
	return startAt(t, "redis://"+link.Addr(), server, "a", long), link
}

func TestNamingAKeyAgainWaitsForTheRequestThatHasIt(t *testing.T) {
	a, link := behindProxy(t)
	n := a.Begin()
	link.Stall()
	hurried, cancel := context.WithCancel(ctx)
	cancel()
	n.Add(hurried, "users", "1")
	time.AfterFunc(50*time.Millisecond, link.Resume)
	n.Add(ctx, "users", "1")
	a.wantItems("k users 1")
}

func TestADeadRedisIsTriedSeldomAndNotAtClose(t *testing.T) {
	a, link := behindProxy(t)
	link.Refuse()
	link.Cut()
	abandoned := a.Begin()
	abandoned.Add(ctx, "users", "1")
	abandoned.End(false)
	redistest.Eventually(t, "Redis is given up", func() bool { return !a.t.Up() })
	began, before := time.Now(), a.box.asked.Load()
	for range 100 {
		n := a.Begin()
		n.Add(ctx, "users", "2")
		n.End(true)
		time.Sleep(2 * time.Millisecond)
	}
	if tries, most := a.box.asked.Load()-before, 3+int64(time.Since(began)/outagePause); tries > most {
		t.Errorf("the record was sent %d times, want at most %d", tries, most)
	}
	a.kill() // so that only Close could send
	<-a.stopped
	before = a.box.asked.Load()
	if unannounced := a.Close(nil); unannounced != 1 || a.box.asked.Load() != before {
		t.Errorf("Close has sent %d requests, and reports %d items", a.box.asked.Load()-before, unannounced)
	}
}

func TestAnnouncementIsSentWhenRedisReturns(t *testing.T) {
	a, link := behindProxy(t)
	link.Refuse()
	link.Cut()
	open, ended := a.Begin(), a.Begin()
	open.Add(ctx, "users", "1")
	redistest.Eventually(t, "Redis is given up", func() bool { return !a.t.Up() })
	ended.Add(ctx, "users", "2")
	ended.End(true)
	link.Accept()
	a.awaitItems("k users 1")
}

func TestRefusedAnnouncementIsSentAgain(t *testing.T) {
	a, _ := pair(t, long)
	a.redis.ACLSetUser(ctx, "default", "-evalsha")
	a.Begin().Add(ctx, "users", "1")
	a.redis.ACLSetUser(ctx, "default", "+evalsha")
	a.awaitItems("k users 1")
}

func TestLateRequestChangesNothing(t *testing.T) {
	a, _ := pair(t, long)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	n.Add(ctx, "users", "2")
	for _, caches := range []string{"", " orders"} {
		if err := a.t.Run(a.command(updateScript, "a", 0, 1, 1000, 1000, caches, "k orders 1", "6")); err != nil {
			t.Fatal(err)
		}
		a.wantItems("k users 1", "k users 2")
	}
}

func TestKeyStaysWhileItIsInTheOutbox(t *testing.T) {
	a, _ := pair(t, short)
	n := a.Begin()
	n.Add(ctx, "users", "1", "2")
	n.Add(ctx, "orders", numbers(maxKeys+1)...)
	a.box.setUnsent("users 2", "orders 7")
	n.End(true)
	a.awaitItems("c orders", "k users 2")
	time.Sleep(short)
	a.wantItems("c orders", "k users 2")
	a.box.setUnsent()
	a.awaitItems()
}

func TestEvictedBodyClearsTheCachesThatItsHeadNames(t *testing.T) {
	a, b := pair(t, long)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	n.Add(ctx, "orders", "1")
	a.kill()
	b.redis.Del(ctx, bodyKey)
	b.lapse()
	b.wantCarried("clear orders", "clear users")
	b.wantItems()
}

func TestDamagedHeadIsCarriedOutAndRemoved(t *testing.T) {
	a, b := pair(t, long)
	a.Begin().Add(ctx, "users", "1")
	a.kill()
	b.redis.HSet(ctx, stateKey, headField, "rubbish")
	b.wantCarried("a~b users(5) 1")
	b.wantItems()
}

func TestTooManyKeysBecomeAClear(t *testing.T) {
	a, _ := pair(t, long)
	n := a.Begin()
	n.Add(ctx, "orders", "1")
	n.Add(ctx, "users", numbers(maxKeys)...)
	redistest.Eventually(t, "the keys are announced one by one", func() bool { return len(a.items()) == 1+maxKeys })
	n.Add(ctx, "users", "one more", "and another")
	a.awaitItems("c users", "k orders 1")

	long := numbers(maxBytes / 1000)
	for i := range long {
		long[i] += strings.Repeat("x", 1000)
	}
	a.Begin().Add(ctx, "pages", long...)
	a.awaitItems("c pages", "c users", "k orders 1")
}

func TestFullRedisTakesAndCarriesOutARecord(t *testing.T) {
	a, b := pair(t, long)
	a.redis.ConfigSet(ctx, "maxmemory", "1")
	a.Begin().Add(ctx, "users", "1")
	a.kill()
	a.redis.ConfigSet(ctx, "maxmemory", "0")
	b.lapse()
	a.redis.ConfigSet(ctx, "maxmemory", "1")
	b.wantCarried("a~b users(5) 1")
	b.wantItems()
}

func TestCloseLeavesWhatIsUnconfirmedToTheOthers(t *testing.T) {
	a, b := pair(t, long)
	sent, abandoned := a.Begin(), a.Begin()
	sent.Add(ctx, "users", "1", "2")
	abandoned.Add(ctx, "users", "3")
	a.box.setUnsent("users 2")
	sent.End(true)
	abandoned.End(false)
	a.close()
	b.wantCarried("a~b users(5) 2", "a~b users(5) 3")
}

func TestOpenAnnouncementIsRenewedAfterClose(t *testing.T) {
	a, b := pair(t, short)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	a.close()
	a.redis.Del(ctx, stateKey, bodyKey)
	a.awaitItems("k users 1")
	n.End(false)
	b.wantCarried("a~b users(5) 1")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	master := cluster.MasterOf(stateKey)
	a, b := startAt(t, cluster.URL(), master, "a", long), startAt(t, cluster.URL(), master, "b", long)
	n := a.Begin()
	n.Add(ctx, "users", "1")
	a.wantItems("k users 1")
	a.close()
	n.End(false)
	b.wantCarried("a~b users(5) 1")
	b.wantItems()
}
