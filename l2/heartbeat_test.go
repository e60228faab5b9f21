package l2

import (
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/fleet"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

func TestIdleInstanceMakesFiveCommandsForEachHeartbeat(t *testing.T) {
	f := newFixture(t)
	calls := func(pattern string) (sum uint64) {
		for _, found := range regexp.MustCompile(`cmdstat_(`+pattern+`):calls=(\d+)`).FindAllStringSubmatch(f.redis.Info(ctx, "commandstats").Val(), -1) {
			sum += transport.Number(found[2])
		}
		return sum
	}
	// The first heartbeats are full ones, and so is any that a busy machine holds up.
	redistest.Eventually(t, "three heartbeats are short", func() bool {
		f.must(f.redis.ConfigResetStat(ctx).Err())
		redistest.Eventually(t, "three heartbeats", func() bool { return calls("evalsha") >= 3 })
		return calls(`\w+`)-calls("info|ping") <= 5*3+1
	})
}

func TestLongRosterMakesTheReaderPause(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for i := range 200 {
		f.must(f.redis.HSet(ctx, rosterKey, i, time.Now().Add(time.Hour).UnixMilli()).Err())
	}
	f.log("1", "w")
	f.log("1", "k other users 1")
	f.wantHeard("missed", `invalidated users "1"`)
	start := time.Now()
	for range 6 { // each is written after the one before was heard, and so takes a read of its own
		f.log("1", "k other users 1")
		f.wantHeard(`invalidated users "1"`)
	}
	if took := time.Since(start); took < 5*40*time.Millisecond {
		t.Errorf("six reads took %v", took)
	}
}

// stopped is an instance that makes no heartbeats of its own any more.
type stopped struct {
	*testing.T
	*tier
	redis *redis.Client
}

func newStopped(t *testing.T) stopped {
	t.Parallel()
	f := newFixture(t)
	s := stopped{t, f.store, f.redis}
	s.tier.Log.Stop()
	_ = s.tier.Log.Heartbeat() // waits for one that is under way
	return s
}

// shortWillDo runs the script for an instance that last had an answer so long ago.
func (s stopped) shortWillDo(ago time.Duration) bool {
	log, answeredAt := s.tier.Log, s.redis.Time(ctx).Val().Add(-ago).UnixMilli()
	expected := changelog.Expected{Server: log.Server(), Positions: []changelog.Position{log.Position()}}
	err := s.Transport.RunOne(log.Command(shortHeartbeatScript, expected, nil, "", transport.Millis(fleet.MemberLife), answeredAt)).Err()
	if err != nil && !errors.Is(err, redis.Nil) {
		s.Fatal(err)
	}
	return err == nil
}

func TestShortHeartbeatRenewsTheRosterAndTouchesTheTags(t *testing.T) {
	s := newStopped(t)
	name := s.tier.Log.Instance
	s.redis.HSet(ctx, rosterKey, name, 1)
	s.redis.HSet(ctx, stateKey, "tags1", goldenEpoch)
	s.redis.HSet(ctx, tagsKey, "floor", goldenEpoch)
	s.redis.Do(ctx, "restore", tagsKey, 0, s.redis.Dump(ctx, tagsKey).Val(), "replace", "idletime", 3600)
	earliest := s.redis.Time(ctx).Val().Add(fleet.MemberLife).UnixMilli()
	if !s.shortWillDo(0) {
		t.Fatal("it asked for a full one")
	}
	if lapse, _ := s.redis.HGet(ctx, rosterKey, name).Int64(); lapse < earliest {
		t.Errorf("the instance lapses at %d, before %d", lapse, earliest)
	}
	if idle := s.redis.ObjectIdleTime(ctx, tagsKey).Val(); idle >= time.Hour {
		t.Errorf("the tags have been idle for %v", idle)
	}
}

func TestMemberIsCountedForAsLongAsShortHeartbeatsCanKeepItOnTheRoster(t *testing.T) {
	s := newStopped(t)
	name := s.tier.Log.Instance
	lapse, _ := s.redis.HGet(ctx, rosterKey, name).Float64()
	if counted := s.redis.ZScore(ctx, "shop:#{shop}:members", name).Val(); counted <= lapse {
		t.Errorf("it is counted until %.0f, and on the roster until %.0f", counted, lapse)
	}
}

func TestShortHeartbeatChangesNothingWhenThereIsWorkForAFullOne(t *testing.T) {
	for name, c := range map[string]struct {
		field string
		ago   time.Duration
		left  bool
	}{
		"recovery": {field: "recovery1"}, "awaited": {field: "awaited1"}, "dispute": {field: "disputes1"},
		"silence": {ago: 1500 * time.Millisecond}, "clock set back": {ago: -time.Minute}, "left": {left: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStopped(t)
			if c.field != "" {
				s.redis.HSet(ctx, stateKey, c.field, goldenEpoch+" 0 THISINSTANCE=o1")
			}
			want := "1"
			if s.redis.HSet(ctx, rosterKey, s.tier.Log.Instance, want); c.left {
				s.redis.HDel(ctx, rosterKey, s.tier.Log.Instance)
				want = ""
			}
			if s.shortWillDo(c.ago) {
				t.Error("it did not ask for a full one")
			}
			if got := s.redis.HGet(ctx, rosterKey, s.tier.Log.Instance).Val(); got != want {
				t.Errorf("the roster has %q, want %q", got, want)
			}
		})
	}
}
