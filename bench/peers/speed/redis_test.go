package speed

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// The keys are read in turn, and a local tier has room for one in 200 of them.
	redisKeyCount = 20_000
	localEntries  = 100
	manyCallers   = 64
)

type getter func(ctx context.Context, key string) (product, error)

// BenchmarkRedisHit times reads that miss the local tier, hit Redis and are decoded from JSON. With 64 callers, the
// time is the inverse of the throughput. With "deadline", each read has a context of its own that can end, as in a server.
//
// A round trip takes twice as long when the system happens to put Redis on another core, so the caches take turns.
// Each is given b.N reads. A peer's ratio is its time over tiercache's.
func BenchmarkRedisHit(b *testing.B) {
	keys := makeKeys(redisKeyCount, stringKey)
	var scans []*scan
	for _, peer := range []struct {
		name string
		open func(*testing.B, *redistest.Server, *source[string]) getter
	}{{"tiercache", openTwoTiers}, {"go-redis-cache", openRedisCache}, {"rueidisaside", openRueidis}} {
		s := &scan{name: peer.name, keys: keys, server: redistest.Start(b)}
		s.get = peer.open(b, s.server, &s.db)
		s.read(b, manyCallers, len(keys))
		scans = append(scans, s)
	}
	for _, deadline := range []bool{false, true} {
		for _, load := range []struct{ callers, turn int }{{manyCallers, 10_000}, {1, 2000}} {
			b.Run(fmt.Sprintf("callers=%d/deadline=%t", load.callers, deadline), func(b *testing.B) {
				for _, s := range scans {
					s.reset(b, deadline)
				}
				for left := b.N; left > 0; left -= load.turn {
					for _, s := range scans {
						s.read(b, load.callers, min(left, load.turn))
					}
				}
				b.ReportMetric(0, "ns/op")
				for i, s := range scans {
					s.checkThatRedisAnswered(b)
					if b.ReportMetric(float64(s.took)/float64(b.N), s.name+"-ns"); i > 0 {
						b.ReportMetric(float64(s.took)/float64(scans[0].took), s.name+"-ratio")
					}
				}
			})
		}
	}
}

// scan reads keys in turn, and goes on where it left off.
type scan struct {
	name     string
	server   *redistest.Server
	db       source[string]
	keys     []string
	get      getter
	done     int
	deadline bool
	took     time.Duration
}

func (s *scan) reset(b *testing.B, deadline bool) {
	s.deadline, s.took = deadline, 0
	s.db.loads.Store(0)
	check(b, s.server.Client().ConfigResetStat(ctx).Err())
}

func (s *scan) checkThatRedisAnswered(b *testing.B) {
	share := float64(entriesRead(b, s.server)) / float64(b.N)
	if loads := s.db.loads.Load(); loads > 0 || b.N >= 10*localEntries && share < 0.9 {
		b.Fatalf("%s: of %d reads, %.0f%% hit Redis and %d went to the database", s.name, b.N, 100*share, loads)
	}
}

func (s *scan) readOne(key string) (product, error) {
	if !s.deadline {
		return s.get(ctx, key)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return s.get(ctx, key)
}

func (s *scan) read(b *testing.B, callers, reads int) {
	var next atomic.Int64
	var running sync.WaitGroup
	began := time.Now()
	for range callers {
		running.Go(func() {
			for i := int(next.Add(1)); i <= reads; i = int(next.Add(1)) {
				if p, err := s.readOne(s.keys[(s.done+i)%len(s.keys)]); err != nil || p != row {
					b.Errorf("got %v, %v", p, err)
					return
				}
			}
		})
	}
	running.Wait()
	s.done, s.took = s.done+reads, s.took+time.Since(began)
}

// entriesRead is the server's own count of hits, less the PTTL that rueidis sends with each GET.
func entriesRead(b *testing.B, server *redistest.Server) (hits int) {
	info := server.Client().InfoMap(ctx, "stats", "commandstats")
	check(b, info.Err())
	_, err := fmt.Sscan(info.Item("Stats", "keyspace_hits"), &hits)
	check(b, err)
	var ttlReads int
	if stat := info.Item("Commandstats", "cmdstat_pttl"); stat != "" {
		_, err = fmt.Sscanf(stat, "calls=%d", &ttlReads)
		check(b, err)
	}
	return hits - ttlReads
}

func openTwoTiers(b *testing.B, server *redistest.Server, db *source[string]) getter {
	// A pause of the machine must not turn reads into loads.
	cache := newTiercache(b, l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: 3 * time.Second},
		tiered.Config[string, product]{Load: db.Load, MaxEntries: localEntries})
	return func(ctx context.Context, key string) (product, error) { return cache.Get(ctx, key) }
}

func openRedisCache(b *testing.B, server *redistest.Server, db *source[string]) getter {
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), PoolSize: manyCallers})
	b.Cleanup(func() { client.Close() })
	cache := rediscache.New(&rediscache.Options{
		Redis:      client,
		LocalCache: rediscache.NewTinyLFU(localEntries, ttl),
		Marshal:    json.Marshal,
		Unmarshal:  json.Unmarshal,
	})
	load := func(item *rediscache.Item) (any, error) { return db.Load(item.Context(), item.Key) }
	return func(ctx context.Context, key string) (p product, err error) {
		err = cache.Once(&rediscache.Item{Ctx: ctx, Key: key, Value: &p, TTL: ttl, Do: load})
		return p, err
	}
}

func openRueidis(b *testing.B, server *redistest.Server, db *source[string]) getter {
	const bytesPerEntry = 400
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{
		InitAddress:       []string{server.Addr()},
		CacheSizeEachConn: localEntries * bytesPerEntry,
	}})
	check(b, err)
	b.Cleanup(client.Close)
	load := func(ctx context.Context, key string) (string, error) {
		p, err := db.Load(ctx, key)
		if err != nil {
			return "", err
		}
		text, err := json.Marshal(p)
		return string(text), err
	}
	return func(ctx context.Context, key string) (p product, err error) {
		text, err := client.Get(ctx, ttl, key, load)
		if err == nil {
			err = json.Unmarshal([]byte(text), &p)
		}
		return p, err
	}
}
