package drill

import (
	"cmp"
	"flag"
	"fmt"
	"time"
)

const maxFleet = 64

// Settings are the figures of a drill. Each is a flag, whose usage text says what it means.
type Settings struct {
	Rate, Writes, Keys, Fleet int
	Deadline                  time.Duration

	TTL, StaleFor, RedisTimeout time.Duration
	Revalidate                  bool

	Budget, Burst, Concurrency int
	DBConns, Contention        int
	DBLatency                  time.Duration

	Lead, Fault, Recovery, Soak time.Duration

	given map[string]bool // the flags that the command line has
}

func (s *Settings) bind(flags *flag.FlagSet) {
	flags.IntVar(&s.Rate, "rate", 2000, "reads a second, over the whole fleet")
	flags.IntVar(&s.Writes, "writes", 20, "writes a second")
	flags.IntVar(&s.Keys, "keys", 10_000, "rows in the database, read with Zipf 1.01")
	flags.IntVar(&s.Fleet, "fleet", 0, "instances (default: the scenario's own, 1 to 8)")
	flags.DurationVar(&s.Deadline, "deadline", time.Second, "each read's deadline, from when it is due")
	flags.DurationVar(&s.TTL, "ttl", 2*time.Second, "how long a value is fresh")
	flags.DurationVar(&s.StaleFor, "stale-for", time.Minute, "how long past its TTL a value may stand in")
	flags.DurationVar(&s.RedisTimeout, "redis-timeout", 0, "all that Redis may add to one read (default: the library's)")
	flags.BoolVar(&s.Revalidate, "revalidate", false, "answer with expired values at once and renew them in the background")
	flags.IntVar(&s.Budget, "budget", 1000, "database calls a second that the fleet may make")
	flags.IntVar(&s.Burst, "burst", 0, "calls on top of the budget (default: one second's worth)")
	flags.IntVar(&s.Concurrency, "concurrency", 32, "database calls that an instance may run at once")
	flags.IntVar(&s.DBConns, "db-conns", 16, "queries that the database runs at once; the rest queue")
	flags.DurationVar(&s.DBLatency, "db-latency", 5*time.Millisecond, "how long a query takes")
	flags.IntVar(&s.Contention, "contention", 2, "in brownout-contended, the percentage by which each waiting query slows the others")
	flags.DurationVar(&s.Lead, "lead", 4*time.Second, "healthy time before the fault")
	flags.DurationVar(&s.Fault, "fault", 0, "how long the fault lasts (default: the scenario's own, 3s to 12s)")
	flags.DurationVar(&s.Recovery, "recovery", 6*time.Second, "healthy time after the fault")
	flags.DurationVar(&s.Soak, "soak", 10*time.Minute, "how long the soak scenario lasts")
}

func (s Settings) validate() error {
	return cmp.Or(
		flagWithin("rate", s.Rate, 1, 200_000),
		flagWithin("writes", s.Writes, 0, 1000),
		flagWithin("keys", s.Keys, writtenEvery, 1_000_000),
		flagWithin("fleet", s.Fleet, 0, maxFleet),
		flagWithin("deadline", s.Deadline, time.Millisecond, time.Minute),
		flagWithin("ttl", s.TTL, 200*time.Millisecond, 24*time.Hour),
		flagWithin("stale-for", s.StaleFor, 0, 365*24*time.Hour),
		flagWithin("redis-timeout", s.RedisTimeout, 0, 10*time.Second),
		flagWithin("budget", s.Budget, 1, 1_000_000),
		flagWithin("burst", s.Burst, 0, 1_000_000),
		flagWithin("concurrency", s.Concurrency, 1, 100_000),
		flagWithin("db-conns", s.DBConns, 1, 100_000),
		flagWithin("db-latency", s.DBLatency, 0, time.Second),
		flagWithin("contention", s.Contention, 0, 100),
		flagWithin("lead", s.Lead, 0, time.Hour),
		flagWithin("fault", s.Fault, 0, time.Hour),
		flagWithin("recovery", s.Recovery, 0, time.Hour),
		flagWithin("soak", s.Soak, time.Second, 24*time.Hour),
	)
}

// completed fills in the defaults that depend on the scenario or on other settings.
func (s Settings) completed(sc scenario) Settings {
	if sc.adjust != nil {
		sc.adjust(&s)
	}
	s.Fleet = cmp.Or(s.Fleet, sc.fleet, 1)
	if sc.spare {
		s.Fleet = max(s.Fleet, sc.fleet)
	}
	if s.Budget > 0 {
		s.Burst = max(cmp.Or(s.Burst, s.Budget), s.Fleet)
	}
	return s
}

// unlessGiven gives a setting a scenario's own default.
func unlessGiven[T int | time.Duration](s *Settings, flagName string, setting *T, value T) {
	if !s.given[flagName] {
		*setting = value
	}
}

func flagWithin[T int | time.Duration](name string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("flag -%s is %v; want %v to %v", name, value, least, most)
	}
	return nil
}
