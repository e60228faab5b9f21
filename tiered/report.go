package tiered

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/wait"
)

const (
	modulePath = "github.com/tiercache/tiercache"

	reportEvery = 2 * time.Second
	// lastReportWait bounds what the last report adds to Close when Redis does not answer.
	lastReportWait = 250 * time.Millisecond
	// An instance's name is in each entry that it adds to the log, so it is kept short.
	maxHostBytes     = 32
	maxReportedBytes = 256 // of a reason or a version
)

// InstanceReport is what an instance tells the fleet about itself, every two seconds.
type InstanceReport struct {
	// Version is the program's and Library is this module's, as far as the build has recorded them.
	Version string `json:"version"`
	Library string `json:"library"`
	// Started is when the group was made, on its host's clock, and Uptime is how long before this report that was.
	Started time.Time     `json:"started"`
	Uptime  time.Duration `json:"uptime_ns,omitempty"`
	// PID is the id of its process, as that sees it: in a container it is often 1.
	PID int `json:"pid,omitempty"`
	// URL is its [GroupConfig.InstanceURL].
	URL string `json:"url,omitempty"`

	// These are as in [degrade.Stats]. AutomaticReason is given only while Manual is set, since it is otherwise Reason.
	Level           degrade.Level `json:"level"`
	Reason          string        `json:"reason"`
	Manual          bool          `json:"manual"`
	Automatic       degrade.Level `json:"automatic"`
	AutomaticReason string        `json:"automatic_reason,omitempty"`
	Cause           degrade.Cause `json:"cause,omitempty"`
	Recovering      bool          `json:"recovering,omitempty"`

	// Reads is how many keys were read each second in the last ten seconds. HitRatio is the
	// share of them that L1 or Redis answered, and ErrorRatio the share that failed.
	Reads      float64 `json:"reads_per_second"`
	HitRatio   float64 `json:"hit_ratio"`
	ErrorRatio float64 `json:"error_ratio"`
	// Failing has the three caches that have fared worst in that time, and MoreFailing counts those that it leaves out.
	Failing     []FailingCache `json:"failing,omitempty"`
	MoreFailing int            `json:"more_failing,omitempty"`

	// Rate is the fleet's loads a second as this instance has it, and Share its own part; 0 is no limit.
	Rate  float64 `json:"rate"`
	Share float64 `json:"share"`

	// These are as in [RedisStats]. An instance without Redis is following.
	Following bool          `json:"following"`
	LogLag    time.Duration `json:"log_lag_ns"`
	Outbox    int           `json:"outbox"`
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func newInstanceName() string {
	host, _ := os.Hostname() // the random part is enough
	return instanceName(host, strings.ToLower(rand.Text()[:8]))
}

// instanceName keeps the end of a long host name, which is what tells replicas apart.
func instanceName(host, random string) string {
	host, _, _ = strings.Cut(host, ".")
	host = unfitForName.ReplaceAllString(host, "_")
	return host[max(0, len(host)-maxHostBytes):] + "/" + random
}

var buildVersions = sync.OnceValues(func() (program, library string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		return versionsOf(info)
	}
	return "", ""
})

func versionsOf(info *debug.BuildInfo) (program, library string) {
	version := func(m *debug.Module) string { return strings.TrimPrefix(cmp.Or(m.Replace, m).Version, "(devel)") }
	program = version(&info.Main)
	for _, setting := range info.Settings {
		if program == "" && setting.Key == "vcs.revision" {
			program = setting.Value
		}
	}
	if info.Main.Path == modulePath {
		library = program
	}
	for _, m := range info.Deps {
		if m.Path == modulePath {
			library = version(m)
		}
	}
	return program, library
}

// describe returns this instance's report. With keep, it saves the counts of reads for later reports to measure from.
func (r *reporter) describe(g *Group, keep bool) InstanceReport {
	// The lock is not held throughout, because a cache's Stats calls Error on the user's last load error.
	r.mu.Lock()
	then := r.counts[0]
	r.mu.Unlock()
	guard := g.guard.Stats()
	report := InstanceReport{
		Started: r.started.UTC(), Uptime: time.Since(r.started), PID: os.Getpid(), URL: r.url,
		Level: guard.Level, Reason: shortened(guard.Reason), Manual: guard.Manual,
		Automatic: guard.Automatic, Cause: guard.Cause, Recovering: guard.Recovering,
		Rate: guard.Rate, Share: guard.Share, Following: true,
	}
	if guard.Manual {
		report.AutomaticReason = shortened(guard.AutomaticReason)
	}
	program, library := buildVersions()
	report.Version, report.Library = shortened(program), shortened(library)
	if redis := g.redisStats(false); redis != nil {
		report.Following, report.LogLag, report.Outbox = redis.Following, redis.LogLag, redis.Outbox
	}

	caches := g.cacheStats()
	now := countReads(caches)
	all := now.total().minus(then.total())
	report.Reads = float64(all.reads) / max(now.at.Sub(then.at), time.Second).Seconds()
	report.HitRatio, report.ErrorRatio = ratio(all.hits, all.reads), ratio(all.errors, all.reads)
	report.Failing, report.MoreFailing = failingCaches(caches, then)
	if keep {
		r.keep(now)
	}
	return report
}

func shortened(text string) string { return cutTo(maxReportedBytes, text) }

func cutTo(bytes int, text string) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes], "") + "…"
}

// keepReporting runs until the group closes, and then takes the instance off the fleet's list.
func (g *Group) keepReporting() {
	// Errors need no answer: the Redis tier counts them, and the next report replaces this one.
	for open := true; open; open = wait.Sleep(g.life, reportEvery) {
		if report, err := json.Marshal(g.reporter.describe(g, true)); err == nil {
			_ = g.redis.Report(g.life, string(report))
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastReportWait)
	defer cancel()
	_ = g.redis.Report(ctx, "")
}
