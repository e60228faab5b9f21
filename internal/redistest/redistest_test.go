package redistest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

func set(t *testing.T, s *redistest.Server, value string) {
	t.Helper()
	if err := s.Client().Set(t.Context(), "key", value, 0).Err(); err != nil {
		t.Fatal(err)
	}
}

// wantValue fails the test unless "key" has that value; "" means that it must not exist.
func wantValue(t *testing.T, client redis.Cmdable, want string) {
	t.Helper()
	got, err := client.Get(t.Context(), "key").Result()
	if got != want || err != nil && !errors.Is(err, redis.Nil) {
		t.Fatalf("GET = %q, %v; want %q", got, err, want)
	}
}

func wantNoAnswer(t *testing.T, s *redistest.Server) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if s.Client().Ping(ctx).Err() == nil {
		t.Fatal("the server answered")
	}
}

func TestRestartBringsBackOnlyWhatWasSaved(t *testing.T) {
	s := redistest.Start(t)
	set(t, s, "unsaved")
	s.Kill()
	wantNoAnswer(t, s)
	s.Restart()
	wantValue(t, s.Client(), "")

	set(t, s, "backed up")
	backup := s.Backup()
	set(t, s, "saved")
	s.Save()
	set(t, s, "unsaved")
	s.Restart()
	wantValue(t, s.Client(), "saved")
	s.Restore(backup)
	wantValue(t, s.Client(), "backed up")
	s.Restore(nil)
	wantValue(t, s.Client(), "")
}

func TestFrozenServerAnswersAfterThaw(t *testing.T) {
	s := redistest.Start(t)
	set(t, s, "kept")
	s.Freeze()
	s.Freeze()
	wantNoAnswer(t, s)
	s.Thaw()
	wantValue(t, s.Client(), "kept")
}

func TestTLSServerRefusesPlainClients(t *testing.T) {
	s := redistest.StartTLS(t)
	set(t, s, "secret")
	plain := redis.NewClient(&redis.Options{Addr: s.Addr(), MaxRetries: -1})
	defer plain.Close()
	if plain.Ping(t.Context()).Err() == nil || !strings.HasPrefix(s.URL(), "rediss://") {
		t.Fatalf("%s does not insist on TLS", s.URL())
	}
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	old, replica := sentinel.Master(), sentinel.Replica()
	set(t, old, "replicated")
	old.WaitForReplica()
	old.Freeze()
	if got := sentinel.WaitForPromotion(old); got != replica {
		t.Fatalf("promoted %s, want %s", got.Addr(), replica.Addr())
	}
	options, err := redis.ParseFailoverURL(strings.Replace(sentinel.URL(), "+sentinel", "", 1))
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewFailoverClient(options)
	defer client.Close()
	wantValue(t, client, "replicated")
}

func TestClusterPromotesTheReplica(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	old := cluster.MasterOf("key")
	set(t, old, "replicated")
	old.WaitForReplica()
	old.Kill()
	if got, want := cluster.WaitForPromotion(old), cluster.ReplicaOf(old); got != want || cluster.MasterOf("key") != want {
		t.Fatalf("promoted %s, want %s", got.Addr(), want.Addr())
	}
	options, err := redis.ParseClusterURL(strings.Replace(cluster.URL(), "+cluster", "", 1))
	if err != nil {
		t.Fatal(err)
	}
	client := redis.NewClusterClient(options)
	defer client.Close()
	wantValue(t, client, "replicated")
}

func TestSlotMigratesKeyByKey(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	old := cluster.MasterOf("key")
	set(t, old, "moved")
	if err := old.Client().Set(t.Context(), "{key}:other", "left", 0).Err(); err != nil {
		t.Fatal(err)
	}
	migration := cluster.BeginMigration("key")
	wantValue(t, old.Client(), "moved")
	migration.Move("key")
	if err := old.Client().Get(t.Context(), "key").Err(); !redis.HasErrorPrefix(err, "ASK") {
		t.Fatalf("the old master answered %v, want ASK", err)
	}
	migration.Finish()
	wantValue(t, migration.To.Client(), "moved")
	if other := migration.To.Client().Get(t.Context(), "{key}:other").Val(); other != "left" || cluster.MasterOf("key") != migration.To {
		t.Fatalf("the other key is %q, and the slot's master %s", other, cluster.MasterOf("key").Addr())
	}
}

// verdictTB records the message of Fatalf without failing the test.
type verdictTB struct {
	*testing.T
	verdict chan string
}

func (v verdictTB) Fatalf(format string, args ...any) {
	v.verdict <- "fail: " + fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestStartSaysWhyItCannotRun(t *testing.T) {
	redistest.Start(t)
	for _, tc := range []struct{ name, env, value, arg, want string }{
		{"required", "PATH", t.TempDir(), "", "redis-server is not installed"},
		{"chosen binary missing", "TIERCACHE_REDIS_SERVER", "no-such-server", "", "no-such-server"},
		{"bad argument", "TIERCACHE_REQUIRE_REDIS", "1", "--no-such-setting", "no-such-setting"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Setenv("TIERCACHE_REQUIRE_REDIS", "1")
			if tc.env == "PATH" {
				t.Setenv("TIERCACHE_REDIS_SERVER", "")
			}
			t.Setenv(tc.env, tc.value)
			tb := verdictTB{t, make(chan string, 1)}
			go func() {
				defer close(tb.verdict)
				redistest.Start(tb, tc.arg)
			}()
			if got := <-tb.verdict; !strings.HasPrefix(got, "fail: ") || !strings.Contains(got, tc.want) {
				t.Fatalf("Start ended with %q, want a failure that names %q", got, tc.want)
			}
		})
	}
}
