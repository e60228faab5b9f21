package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const stateKey = "shop:#{shop}:state"

// scene is a Redis on which the instance "a" makes the heartbeats that a test spells out.
type scene struct {
	instance
	server *redistest.Server
}

func newScene(t *testing.T) scene {
	t.Parallel()
	server := redistest.Start(t)
	return scene{join(t, server.URL(), "a"), server}
}

func (s scene) now() int64 { return s.server.Client().Time(ctx).Val().UnixMilli() }

// lastHeard makes the roster say that each instance made its last heartbeat so long ago.
func (s scene) lastHeard(ago map[string]time.Duration) {
	now := s.now()
	for name, d := range ago {
		s.must(s.server.Client().HSet(ctx, rosterKey, name, now+(MemberLife-d).Milliseconds()).Err())
	}
}

// beat is a heartbeat by a caller that last had an answer at answeredAt, and has been failing to reach Redis for a time.
func (s scene) beat(answeredAt int64, failing time.Duration) {
	s.Helper()
	keys, args := s.HeartbeatArgs(func(string) bool { return false })
	args[3], args[5] = answeredAt, failing.Milliseconds()
	s.must(s.log.Do(func(c *changelog.Cursor) error {
		_, err := c.Exchange(changelog.HeartbeatScript(HeartbeatLua), changelog.Position{}, keys, args)
		return err
	}))
}

// want takes the stored entries, with T for a time.
func (s scene) want(entries string) {
	s.Helper()
	got := s.server.Client().HGet(ctx, stateKey, "awaited1").Val()
	if entries != "" {
		entries = fmt.Sprint(s.log.Epoch(), " ", entries)
	}
	if regexp.MustCompile(`(\b|[sou])\d{13}\b`).ReplaceAllString(got, "${1}T") != entries {
		s.Errorf("awaited1 is %q, want %q", got, entries)
	}
}

func TestSilenceIsAnOutageOnlyIfAnInstanceWasFailingDuringIt(t *testing.T) {
	s := newScene(t)
	s.lastHeard(map[string]time.Duration{"a": 10 * time.Second, "b": 10500 * time.Millisecond, "killedBefore": 12 * time.Second})
	before := s.now() - 10_000
	s.beat(before, 0) // as after starvation, or from a frozen server's socket
	s.want("T a=sT b=sT")
	s.beat(before, 400*time.Millisecond)
	s.want("T a=sT b=sT")
	s.beat(before, 10*time.Second)
	s.want("T a=oT b=oT")
	s.beat(s.now(), 0)
	s.want("T b=oT")
}

func TestFailingIsNoOutageWhileAnotherInstanceGetsThrough(t *testing.T) {
	s := newScene(t)
	s.lastHeard(map[string]time.Duration{"a": 10 * time.Second, "killed": 10 * time.Second, "c": -time.Minute}) // however late the next line runs
	s.beat(0, 10*time.Second)
	s.want("")
}

func TestSilenceWithoutAnOutageIsForgotten(t *testing.T) {
	s := newScene(t)
	then := s.now() - ReturnWait.Milliseconds() - 1
	s.must(s.server.Client().HSet(ctx, stateKey, "awaited1", fmt.Sprintf("%d %d b=s%[2]d c=o%[2]d", s.log.Epoch(), then)).Err())
	s.lastHeard(map[string]time.Duration{"a": -time.Minute})
	s.beat(s.now(), 0)
	s.want("T c=oT")
}

func TestSecondSilenceKeepsTheReasonsThatAreKnown(t *testing.T) {
	s := newScene(t)
	then := s.now() - 3000
	s.must(s.server.Client().HSet(ctx, stateKey, "awaited1", fmt.Sprintf("%d %d ba=s%[2]d b=s%[2]d c=u%[2]d d=o%[2]d", s.log.Epoch(), then)).Err())
	s.lastHeard(map[string]time.Duration{"a": 2 * time.Second, "b": 2 * time.Second, "c": 2 * time.Second, "d": 2 * time.Second})
	s.beat(then, 0)
	s.want("T ba=sT c=uT d=oT a=sT b=sT")
	s.beat(then, 10*time.Second)
	s.want("T ba=oT c=oT d=oT a=oT b=oT")
	s.beat(s.now(), 0)
	s.want("T ba=oT c=oT d=oT b=oT")
}

func TestWaitForAnInstanceRunsFromNowIfTheClockWasSetBack(t *testing.T) {
	s := newScene(t)
	s.must(s.server.Client().HSet(ctx, stateKey, "awaited1", fmt.Sprintf("%d 0 b=u%d", s.log.Epoch(), s.now()+3_600_000)).Err())
	s.lastHeard(map[string]time.Duration{"a": -time.Minute})
	s.beat(s.now(), 0)
	_, since, _ := strings.Cut(s.server.Client().HGet(ctx, stateKey, "awaited1").Val(), "b=u")
	if got, now := int64(transport.Number(since)), s.now(); got == 0 || got > now {
		t.Errorf("it is awaited since %q, and the time is %d", since, now)
	}
}

func TestRestartIsWrittenAsGolden(t *testing.T) {
	s := newScene(t)
	s.must(s.server.Client().HSet(ctx, stateKey, "tip1", "0123abcd 1-0").Err())
	s.Leave(ctx, false) // a script that is no heartbeat
	if got := s.server.Client().HGet(ctx, stateKey, "restarted1").Val(); got != "1" {
		t.Errorf("restarted1 is %q", got)
	}
	join(t, s.server.URL(), "b")
	s.want("T -=oT")
	if s.server.Client().HExists(ctx, stateKey, "restarted1").Val() {
		t.Error("the heartbeat has left restarted1")
	}
}

func TestUnsentWritesAreWrittenAsGolden(t *testing.T) {
	s := newScene(t)
	for _, unsent := range []bool{true, false, true} {
		s.HasUnsent = func() bool { return unsent }
		s.lastHeard(map[string]time.Duration{"a": -time.Minute})
		s.must(s.log.Heartbeat())
		s.want(map[bool]string{true: "0 a=uT"}[unsent])
	}
	s.Leave(ctx, false)
	s.want("0 a=u0")
}

func TestGoldenAwaitedAreRead(t *testing.T) {
	state := &changelog.State{Epoch: transport.Number("4000000000000000"), Millis: 1700000003000, Fields: map[string]string{
		"awaited1": "4000000000000000 1700000000000 +job=o1700000000000 a=u1700000002000 b=s1700000009000",
	}}
	want := []Awaited{{"+job", Outage, 3 * time.Second}, {"a", Unsent, time.Second}, {"b", Silent, 0}}
	if got := AwaitedIn(state); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if state.Epoch++; AwaitedIn(state) != nil {
		t.Error("the list outlasts its epoch")
	}
}
