package drill

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/tiercache/tiercache/degrade"
)

// flaw changes an instance. The first to be opened has the number 0.
type flaw func(number int, env Env, instance *Instance)

// oneStore is a cache that no fault of Redis can touch: its instances keep rows for good, in one map.
func oneStore(spoil flaw) Contender {
	var rows sync.Map
	opened := 0
	return Contender{Name: "one-store", Bound: true, Cluster: Tiercache().Cluster, Open: func(env Env) (Instance, error) {
		instance := instanceOn(&rows, env)
		spoil(opened, env, &instance)
		opened++
		return instance, nil
	}}
}

func instanceOn(rows *sync.Map, env Env) Instance {
	get := func(ctx context.Context, id int64) (Row, error) {
		if row, ok := rows.Load(id); ok {
			return row.(Row), nil
		}
		row, err := env.Load(ctx, id)
		if err == nil {
			rows.LoadOrStore(id, row)
		}
		return row, err
	}
	write := func(_ context.Context, row Row) error { rows.Store(row.ID, row); return nil }
	return Instance{Get: get, Write: write, Close: func() {}}
}

func TestSmallFaultsTellASoundCacheFromAFlawedOne(t *testing.T) {
	const ample = " -keys 200 -rate 1000 -db-latency 0 -budget 1000000 -concurrency 100000"
	sound := func(int, Env, *Instance) {}
	keepsNothing := func(_ int, env Env, in *Instance) { in.Get = env.Load }
	sharesNothing := func(_ int, env Env, in *Instance) { *in = instanceOn(new(sync.Map), env) }
	staysAlarmed := func(_ int, _ Env, in *Instance) { in.Level = func() degrade.Level { return degrade.Warning } }
	failsWithTheBadRow := func(_ int, env Env, in *Instance) {
		in.Get = func(ctx context.Context, id int64) (Row, error) {
			rows, err := env.Query(ctx, []int64{id, badRow})
			return rows[id], err
		}
	}
	spareFails := func(number int, _ Env, in *Instance) {
		if number == 1 {
			in.Get = func(context.Context, int64) (Row, error) { return Row{}, errDatabaseDown }
		}
	}
	for _, tc := range []struct {
		scenario string
		flaw     flaw
		broken   []string
	}{
		{"bad-row", sound, nil},
		{"bad-row", staysAlarmed, []string{"highest level"}},
		{"bad-row", failsWithTheBadRow, []string{"good rows refused", "calls for the bad row"}},
		{"burst", sound, nil},
		{"burst", sharesNothing, []string{"reads at once"}},
		{"burst", spareFails, []string{"errors in the burst"}},
		{"lost-write", sound, nil},
		{"lost-write", keepsNothing, []string{"rows after a restart"}},
		{"lost-write", sharesNothing, []string{"before the lost write"}},
		{"shard-away", sound, nil},
		{"shard-away", sharesNothing, []string{"rows in the other shards", "unheard"}},
	} {
		t.Run(tc.scenario, func(t *testing.T) {
			t.Parallel()
			status, output := drillWith(t, oneStore(tc.flaw), "-scenario "+tc.scenario+ample)
			var findings string
			for line := range strings.Lines(output) {
				if strings.HasPrefix(line, "BROKEN") {
					findings += line
				}
			}
			ok := status == passed && tc.broken == nil || status == broken && strings.Count(findings, "\n") == len(tc.broken)
			for _, promise := range tc.broken {
				ok = ok && strings.Contains(findings, promise)
			}
			if !ok {
				t.Errorf("want %q broken; got status %d, with:\n%s", tc.broken, status, output)
			}
		})
	}
}

func TestCacheWithoutAClusterSitsOutThatScenario(t *testing.T) {
	if status, output := drillWith(t, flawed(uncached), "-scenario shard-away"); status != passed || output != "" {
		t.Errorf("status %d, with:\n%s", status, output)
	}
}
