package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkFleetCost is what a fleet costs Redis: while it is idle, and for each write beyond that. The times are from the start of
// a Delete until another instance has dropped the key. All the instances run in this process, so a large fleet needs spare cores.
// An iteration is one write. The idle time is long enough to have all periodic work in it.
func BenchmarkFleetCost(b *testing.B) {
	const settleFor, idleFor = 3 * time.Second, 15 * time.Second
	for _, size := range []struct{ instances, writes int }{
		{2, 100}, {20, 100}, {50, 100}, {200, 100}, {200, 1000}, {500, 100}, {1000, 100},
	} {
		b.Run(fmt.Sprintf("instances=%d/writes=%d", size.instances, size.writes), func(b *testing.B) {
			server := redistest.Start(b)
			fleet := openInWaves(b, server.URL(), size.instances)
			time.Sleep(settleFor)
			idle := loadOn(b, server.Client(), func() { time.Sleep(idleFor) })
			var delays []time.Duration
			busy := loadOn(b, server.Client(), func() { delays = writeSteadily(b, fleet, size.writes) })

			perWrite := float64(b.N) / busy.seconds
			b.ReportMetric(perWrite, "writes/s")
			b.ReportMetric(idle.commands/float64(len(fleet)), "idle-commands/instance/s")
			b.ReportMetric((busy.requests-idle.requests)/perWrite, "requests/write")
			b.ReportMetric((busy.cores-idle.cores)/perWrite*1e6, "redis-µs/write")
			b.ReportMetric(100*idle.cores, "idle-%-of-a-core")
			b.ReportMetric(100*busy.cores, "busy-%-of-a-core")
			reportSpread(b, delays)
		})
	}
}

// openInWaves starts a hundred instances at a time. One by one would take minutes, since all fetch the roster after each joining.
func openInWaves(b *testing.B, url string, size int) []*cache {
	fleet, errs := make([]*cache, size), make([]error, size)
	each := func(do func(i int)) {
		for first := 0; first < size; first += 100 {
			var wave sync.WaitGroup
			for i := first; i < min(first+100, size); i++ {
				wave.Go(func() { do(i) })
			}
			wave.Wait()
		}
	}
	groups := make([]*tiered.Group, size)
	b.Cleanup(func() {
		each(func(i int) {
			if groups[i] != nil {
				_ = groups[i].Close()
			}
		})
	})
	each(func(i int) {
		cfg := tiered.GroupConfig{Logger: slog.New(slog.DiscardHandler), Redis: l2.Config{URL: url, Prefix: "tiercache"}}
		if groups[i], errs[i] = tiered.NewGroup(cfg); errs[i] == nil {
			fleet[i], errs[i] = tiered.New(groups[i], new(table).config())
		}
	})
	check(b, errors.Join(errs...))
	for _, g := range groups {
		await(b, func() bool { return g.Stats().Redis.Following })
	}
	return fleet
}

// redisLoad is Redis's work in each second. The commands include those in scripts.
type redisLoad struct{ cores, commands, requests, seconds float64 }

func loadOn(b *testing.B, client *redis.Client, during func()) redisLoad {
	totals := func() redisLoad {
		info, err := client.Info(context.Background()).Result()
		check(b, err)
		field := func(name string) float64 {
			value, err := strconv.ParseFloat(regexp.MustCompile(name + `:([\d.]+)`).FindStringSubmatch(info)[1], 64)
			check(b, err)
			return value
		}
		return redisLoad{cores: field("used_cpu_sys") + field("used_cpu_user"), commands: field("total_commands_processed"), requests: field("total_reads_processed")}
	}
	before, start := totals(), time.Now()
	during()
	after, seconds := totals(), time.Since(start).Seconds()
	return redisLoad{(after.cores - before.cores) / seconds, (after.commands - before.commands) / seconds, (after.requests - before.requests) / seconds, seconds}
}

// writeSteadily has the instances take turns to delete a key. For about 14 writes a second, it returns how long another instance took to hear.
func writeSteadily(b *testing.B, fleet []*cache, perSecond int) (delays []time.Duration) {
	var writers sync.WaitGroup
	var mu sync.Mutex
	// A prime spreads the timed writes over all the moments of a reader's pause.
	interval, timeEvery := time.Second/time.Duration(perSecond), perSecond/100*7
	for key, start := 0, time.Now(); b.Loop(); key++ {
		time.Sleep(time.Until(start.Add(time.Duration(key) * interval)))
		writer, reader := fleet[key%len(fleet)], fleet[(key+1)%len(fleet)]
		writers.Go(func() {
			timed := key%timeEvery == 0
			if timed {
				read(b, reader, key)
			}
			began := time.Now()
			if err := writer.Delete(context.Background(), key); err != nil {
				b.Error(err)
			} else if timed {
				// A closer look would take the cores from the fleet.
				for plumbing.CacheOf(reader).Resident(strconv.Itoa(key)) && time.Since(began) < time.Minute {
					time.Sleep(200 * time.Microsecond)
				}
				mu.Lock()
				defer mu.Unlock()
				delays = append(delays, time.Since(began))
			}
		})
	}
	writers.Wait()
	return delays
}
