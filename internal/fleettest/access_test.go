package fleettest

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const password = "s3cr3t"

// documentedACL returns the rules of the manual's ACL SETUSER commands: those for any Redis, and those that Cluster adds.
func documentedACL(t testing.TB) (common, cluster []string) {
	t.Helper()
	manual, err := os.ReadFile("../../docs/deploying.md")
	must(t, err)
	blocks := regexp.MustCompile("ACL SETUSER cache ([^`]*)```").FindAllSubmatch(manual, -1)
	if len(blocks) != 2 {
		t.Fatalf("the manual has %d ACL commands, want 2", len(blocks))
	}
	common = strings.Fields(strings.ReplaceAll(string(blocks[0][1]), "PASSWORD", password))
	return common, strings.Fields(string(blocks[1][1]))
}

func userArgs(rules ...[]string) []string {
	return append([]string{"--user", "cache"}, slices.Concat(rules...)...)
}

// withDocumentedACL returns the functions that start one server and a Cluster, and give the URL of a user with that ACL.
func withDocumentedACL(t testing.TB) map[string]func(*testing.T) string {
	common, cluster := documentedACL(t)
	return map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return asUser(redistest.Start(t, userArgs(common)...).URL()) },
		"cluster":    func(t *testing.T) string { return asUser(startCluster(t, userArgs(common, cluster)...).url) },
	}
}

func asUser(url string) string { return strings.Replace(url, "://", "://cache:"+password+"@", 1) }

func (in *instance) wantNoPassword() {
	in.t.Helper()
	if told := in.log.String() + clientLog.String() + fmt.Sprintf("%+v", *in.redis()); strings.Contains(told, password) {
		in.t.Errorf("the password is in:\n%s", told)
	}
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	common, cluster := documentedACL(t)
	for name, deploy := range map[string]func(*testing.T) (url string, masters []*redistest.Server){
		"single": func(t *testing.T) (string, []*redistest.Server) {
			server := redistest.Start(t, userArgs(common)...)
			return asUser(server.URL()) + "/2", []*redistest.Server{server}
		},
		"sentinel": func(t *testing.T) (string, []*redistest.Server) {
			d := startSentinel(t, userArgs(common)...)
			return d.url + "&username=cache&password=" + password, d.masters()
		},
		"cluster": func(t *testing.T) (string, []*redistest.Server) {
			d := startCluster(t, userArgs(common, cluster)...)
			return asUser(d.url), d.masters()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, masters := deploy(t)
			db := newDatabase()
			a, b := join(t, db, l2.Config{URL: url}, versioned), join(t, db, l2.Config{URL: url}, versioned)
			useEveryOperation(t, a, b)
			eventually(t, func() error {
				if hot, err := plumbing.CacheOf(b).FleetHotKeys(ctx); err != nil || len(hot) == 0 {
					return fmt.Errorf("no hot keys were shared (%w)", err)
				}
				return nil
			})
			must(t, a.Group().Close())
			a.wantNoPassword()
			for _, master := range masters {
				denials, err := master.Client().ACLLog(ctx, 10).Result()
				must(t, err)
				for _, denial := range denials {
					t.Errorf("Redis denied %s (%s)", denial.Object, denial.Reason)
				}
			}
		})
	}
}

// Rare paths use commands that TestDocumentedACLIsEnough may never reach.
func TestDocumentedACLHasEveryCommandOfTheScripts(t *testing.T) {
	common, _ := documentedACL(t)
	calls := 0
	must(t, filepath.WalkDir("../../l2", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".lua" {
			return err
		}
		source, err := os.ReadFile(path)
		for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(source, -1) {
			if calls++; !slices.Contains(common, "+"+strings.ToLower(string(call[1]))) {
				t.Errorf("%s needs %s", path, call[1])
			}
		}
		return err
	}))
	if calls == 0 {
		t.Error("no script was found")
	}
}

func TestDeniedCommandShowsAndItsReturnHeals(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	for _, command := range []string{"xread", "xadd", "xrange", "evalsha", "del"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t, userArgs(common)...), newDatabase()
			limited, free := join(t, db, l2.Config{URL: asUser(server.URL())}), join(t, db, l2.Config{URL: server.URL()})
			converge([]int{1, 2}, limited, free)

			must(t, server.Client().ACLSetUser(ctx, "cache", "-"+command).Err())
			err := limited.overwrite(1)
			if command == "xadd" || command == "del" {
				wantError(t, err, tiered.ErrPending)
			}
			must(t, free.overwrite(2))
			denial := regexp.MustCompile(`NOPERM|can't run this command|ACL failure`)
			limited.await("the denial to show", func(s *tiered.RedisStats) bool {
				return s.Refusals > 0 && denial.MatchString(s.LastError) && (command != "xread" || !s.Following)
			})
			limited.wantLogged("Redis refuses a command")
			limited.wantCurrent(1, 3)

			must(t, server.Client().ACLSetUser(ctx, "cache", "+"+command).Err())
			settle(limited)
			converge([]int{1, 2}, limited, free)
			limited.wantNoPassword()
			if lines := strings.Count(limited.log.String(), "Redis refuses"); lines != 1 {
				t.Errorf("the refusal was logged %d times", lines)
			}
		})
	}
}

func TestDeniedTidyingShowsAndCostsNoWrite(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	server := redistest.Start(t, userArgs(common, []string{"-hdel"})...)
	must(t, server.Client().HSet(ctx, rosterKey, "lapsed", 0).Err())
	must(t, server.Client().HSet(ctx, "tiercache:#{tiercache}:reports1", "lapsed", "1 {}").Err())
	in := join(t, newDatabase(), l2.Config{URL: asUser(server.URL())})
	in.wantLogged("ACL LOG names the command")
	must(t, in.overwrite(1))
}

func TestRefusedClearDoesNotKeepClearingTheFleet(t *testing.T) {
	t.Parallel()
	common, _ := documentedACL(t)
	server := redistest.Start(t, userArgs(common)...)
	in := join(t, newDatabase(), l2.Config{URL: asUser(server.URL())})
	must(t, server.Client().ACLSetUser(ctx, "cache", "-xadd").Err())
	wantError(t, in.Clear(ctx), tiered.ErrPending)
	wantError(t, server.Client().HGet(ctx, stateKey, "cleared:rows").Err(), redis.Nil)
}

func TestWrongPasswordShowsButIsNotQuoted(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "cache", "on", ">another")
	for _, url := range []string{asUser(server.URL()), asUser("redis+cluster://" + server.Addr()), asUser("redis+sentinel://" + server.Addr() + "?master_name=m")} {
		in := start(t, newDatabase(), l2.Config{URL: url})
		in.await("the cause", func(s *tiered.RedisStats) bool { return !s.Up && strings.Contains(s.LastError, "WRONGPASS") })
		in.wantLogged("WRONGPASS")
		in.wantFrom(tiered.TierSource, 1)
		if err := in.overwrite(1); err == nil || strings.Contains(err.Error(), password) {
			t.Errorf("a write returned %v", err)
		}
		in.wantNoPassword()
	}
}

func TestMalformedURLIsRefusedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr()
	for _, form := range []string{
		"redis://user:SECRET@ADDR:x", "redis://user:SECRET@ADDR/db", "redis://user:SECRET@ADDR/0/1", "redis://user:SECRET@ADDR?nope=1",
		"redis://user:SECRET%zz@ADDR", "redis://user:SECRET x@ADDR", "redis://user:SECRET@ADDR\n", "redis://user:SECRET",
		"redis://ADDR/SECRET@ADDR", "redis://ADDR?SECRET@ADDR", "redis://ADDR#SECRET@ADDR", "unix://user:1/SECRET@/nowhere.sock",
		"user:SECRET@ADDR", "SECRET@ADDR", "redis:/user:SECRET@ADDR", "://user:SECRET@ADDR", "http://user:SECRET@ADDR",
		"redis+ring://user:SECRET@ADDR", "redis://ADDR/0&password=SECRET",
		"redis+cluster://user:SECRET@ADDR?addr=user:SECRET@ADDR", "redis+cluster://user:SECRET@ADDR?read_only=true",
		"redis+sentinel://user:SECRET@ADDR", "redis+sentinel://ADDR?master_name=m&password=a&SECRET",
		"redis+sentinel://ADDR?master_name=m&db=0?password=SECRET", "redis+sentinel://ADDR?master_name=m&password=SECRET&replica_only=true",
	} {
		cfg := tiered.GroupConfig{Redis: l2.Config{Prefix: prefix, URL: strings.NewReplacer("SECRET", password, "ADDR", addr).Replace(form)}}
		group, err := tiered.NewGroup(cfg)
		if err == nil {
			_ = group.Close()
			t.Errorf("%q was accepted", form)
		} else if told := fmt.Sprintf("%v %+v", err, cfg); strings.Contains(told, password) || !strings.Contains(err.Error(), "field URL") {
			t.Errorf("%q: %s", form, told)
		}
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartTLS(t), newDatabase()
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), TLSConfig: server.TLSConfig()})
	defer client.Close()
	useEveryOperation(t, join(t, db, l2.Config{Client: client}, versioned), join(t, db, l2.Config{URL: server.URL() + "?skip_verify=true"}, versioned))

	wary := start(t, db, l2.Config{URL: server.URL()})
	wary.await("the certificate to be rejected", func(s *tiered.RedisStats) bool { return !s.Up && strings.Contains(s.LastError, "x509") })
}

func TestClientsThatCouldServeOldValuesAreRefused(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr()
	for cause, client := range map[string]redis.UniversalClient{
		"replicas": redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, RouteRandomly: true}),
		"Ring":     redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": addr}}),
	} {
		if _, err := tiered.NewGroup(tiered.GroupConfig{Redis: l2.Config{Prefix: prefix, Client: client}}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error about %s", err, cause)
		}
		must(t, client.Close())
	}
}
