package fleettest

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// fallBehind makes b miss a write of key 1, among more than a log of ten entries holds.
func fallBehind(a, b *instance) {
	a.t.Helper()
	b.disconnect()
	must(a.t, a.overwrite(1))
	for key := range 30 {
		must(a.t, a.overwrite(100+key))
	}
}

func wantOnlyAGap(in *instance) {
	in.t.Helper()
	settle(in)
	in.wantFrom(tiered.TierSource, 1)
	in.wantFrom(tiered.TierL2, span(2, 10)...)
	if s := in.redis(); s.Gaps == 0 || in.noticed() != 0 {
		in.t.Errorf("want a gap and no loss: %+v\n%s", *s, in.log)
	}
}

// noInfoInScripts is a go-redis hook that makes Redis act as those do which keep INFO from scripts.
type noInfoInScripts struct{ callCounter }

func (*noInfoInScripts) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "eval" {
			cmd.Args()[1] = strings.ReplaceAll(cmd.Args()[1].(string), "'INFO'", "'NOT-ALLOWED'")
		}
		return next(ctx, cmd)
	}
}

// joinWithHooks is joinByProxy with a supplied client that has these hooks.
func joinWithHooks(t *testing.T, db *database, server *redistest.Server, settings l2.Config, hooks ...redis.Hook) *instance {
	t.Helper()
	link := proxyTo(t, server)
	client := redis.NewClient(&redis.Options{Addr: link.Addr(), MaxRetries: -1})
	t.Cleanup(func() { _ = client.Close() })
	for _, hook := range hooks {
		client.AddHook(hook)
	}
	settings.Client = client
	in := join(t, db, settings)
	in.link = link
	return in
}

func TestGapIsNoLossWhereScriptsMayNotUseInfo(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	var fleet [2]*instance
	for i := range fleet {
		fleet[i] = joinWithHooks(t, db, server, l2.Config{LogLength: 10}, new(noInfoInScripts))
		fleet[i].wantCurrent(span(0, 10)...)
	}
	a, b := fleet[0], fleet[1]
	fallBehind(a, b)
	b.link.Accept()
	wantOnlyAGap(b)
	if !strings.Contains(server.Client().Info(ctx, "errorstats").Val(), "errorstat_ERR") {
		t.Fatal("no script was denied INFO")
	}

	hearAll(a, b)
	rdb := server.Backup()
	must(t, a.overwrite(2))
	converge([]int{2}, b)
	server.Restore(rdb)
	wantLossNoticed([]int{2}, a, b)
}

func TestGapWithoutInfoIsLoggedAsTheCause(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t, "--user", "cache", "on", ">"+password, "~*", "+@all", "-info"), newDatabase()
	link := proxyTo(t, server)
	a := join(t, db, l2.Config{URL: asUser(server.URL()), LogLength: 10})
	b := join(t, db, l2.Config{URL: asUser("redis://" + link.Addr()), LogLength: 10})
	b.link = link
	converge(span(0, 10), a, b)
	fallBehind(a, b)
	link.Accept()
	wantNewEpoch("INFO is not allowed", a, b)
	b.wantCurrent(1)
	if s := a.redis(); s.Refusals != 0 {
		t.Errorf("INFO is optional, yet: %+v", *s)
	}
}

func TestGapAcrossARestartThatLostNothingIsNoLoss(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{LogLength: 10})
	fallBehind(a, b)
	restartIntact(server)
	eventually(t, func() error { return a.overwrite(200) })
	b.link.Accept()
	wantOnlyAGap(b)
}

func TestTrimmingHidesNoLoss(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{LogLength: 10})
	rdb := server.Backup()
	b.disconnect()
	must(t, a.overwrite(1))
	a.disconnect()
	server.Restore(rdb)
	b.link.Accept()
	settle(b)
	for key := range 30 {
		must(t, b.overwrite(100+key))
	}
	a.link.Accept()
	wantLossNoticed([]int{1}, a, b)
}
