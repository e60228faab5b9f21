package tiered_test

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const (
	rateStateKey = "tiercache:#{tiercache}:state"
	rateField    = "switch1:rate"
)

func TestRateSwitchHoldsUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, reads := newDatabase(), 0
		c := guarded(t, degrade.Config{Rate: 50, Burst: 10, MaxWait: -1}, db.config())
		wantRate := func(rate int64) {
			t.Helper()
			before := db.loads.Load()
			for range 10 * 200 {
				reads++
				if err := lookup(t, c, strconv.Itoa(reads)).Err; !errors.Is(err, tiered.ErrNotFound) {
					wantErr(t, err, degrade.ErrRateLimited)
				}
				time.Sleep(time.Second / 200)
			}
			if loads := db.loads.Load() - before; loads < 10*rate-1 || loads > 10*rate+rate/5 {
				t.Fatalf("%d loads in 10 s at a rate of %d", loads, rate)
			}
		}
		must(t, c.Group().SetRate(t.Context(), 10, tiered.Switch{For: 10 * time.Second}))
		equal(t, "the switch's rate", c.Group().Stats().Switches[0].Rate, 10)
		wantRate(10)
		wantRate(50)
		must(t, c.Group().SetRate(t.Context(), 100, tiered.Switch{}))
		wantRate(100)
		must(t, c.Group().LiftRate(t.Context()))
		wantRate(50)
	})
}

func TestRateSwitchRefusesWhatIsNoRate(t *testing.T) {
	g := newGroup(t, tiered.GroupConfig{})
	for _, rate := range []float64{0, -1, math.NaN(), math.Inf(1), 1 << 31} {
		if err := g.SetRate(t.Context(), rate, tiered.Switch{}); err == nil || !strings.Contains(err.Error(), "above 0") {
			t.Errorf("a rate of %v: got error %v", rate, err)
		}
	}
	equal(t, "switches", len(g.Stats().Switches), 0)
}

func TestRateSwitchLimitsAFleetThatHadNoRate(t *testing.T) {
	server, db := redistest.Start(t), newDatabase()
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	must(t, a.Group().SetRate(t.Context(), 90, tiered.Switch{}))
	late := instance(t, server.Addr(), db.config())
	for _, c := range []*cache{a, b, late} {
		eventually(t, "a third of the rate", func() bool { return c.Group().Stats().Guard.Share == 30 })
	}
	reads := 0
	eventually(t, "the busy instance to borrow", func() bool {
		reads++
		lookup(t, b, strconv.Itoa(reads))
		return b.Group().Stats().Guard.Share > 60
	})

	must(t, late.Group().LiftRate(t.Context()))
	for _, c := range []*cache{a, b, late} {
		eventually(t, "no limit", func() bool { return c.Group().Stats().Guard.Rate == 0 })
	}
}

func TestRateSwitchFormat(t *testing.T) {
	server := redistest.Start(t)
	g := newGroup(t, tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: patient}, Degrade: degrade.Config{Rate: 7}})
	must(t, g.SetRate(t.Context(), 2.5, tiered.Switch{Reason: "vacuum", For: time.Hour}))
	stored := server.Client().HGet(t.Context(), rateStateKey, rateField).Val()
	if !regexp.MustCompile(`^\d{16}rate1 \{"rate":2.5,"reason":"vacuum","since":"[^"]+Z","until":"[^"]+Z"\}$`).MatchString(stored) {
		t.Fatalf("Redis has %q", stored)
	}

	setAt := time.Now().Add(time.Hour).UnixMicro()
	put := func(setting string, want float64) {
		t.Helper()
		setAt++
		must(t, server.Client().HSet(t.Context(), rateStateKey, rateField, strconv.FormatInt(setAt, 10)+setting).Err())
		eventually(t, "the effect of "+setting, func() bool { return g.Stats().Guard.Rate == want })
	}
	for _, unfit := range []string{`rate1 {"rate":-1}`, `rate1 {"rate":1e300}`, `rate1 {"rate":`, `rate2 {"rate":5}`, `{"rate":5}`} {
		put(`rate1 {"rate":40,"reason":"","since":"2026-01-02T03:04:05Z"}`, 40)
		put(unfit, 7)
		equal(t, "switches after "+unfit, len(g.Stats().Switches), 0)
	}
}
