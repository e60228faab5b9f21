package recovery

import (
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

func TestRecoveryIsWrittenAsGolden(t *testing.T) {
	const epoch, logKey, stateKey = "4000000000000000", "shop:#{shop}:log", "shop:#{shop}:state"
	server := redistest.Start(t)
	client, ctx := server.Client(), t.Context()
	client.HSet(ctx, stateKey, "epoch", epoch)
	client.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: []string{"1", "e " + epoch + " 0"}})
	tr, err := transport.New(wire.Config{URL: server.URL(), Prefix: "shop", Timeout: time.Second, LogLength: 100}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	r := &Recovery{Parts: Parts{Transport: tr, Log: changelog.New(tr, "A", "")}}

	joined, err := r.runStep(changelog.Expected{}, "join", epoch, "", 5000, 0, "-", true, "A B", "C:1-0")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := r.runStep(changelog.Expected{}, "done", epoch, joined[0]); err != nil {
		t.Fatal(err)
	}
	state := client.HGetAll(ctx, stateKey).Val()
	if !regexp.MustCompile(`^` + epoch + ` ` + joined[0] + ` \d{13} 0 - n:A= w:A= n:B= w:B= c:C:1-0=A d:A=$`).MatchString(state["recovery1"]) {
		t.Errorf("the recovery is stored as %q", state["recovery1"])
	}
	if got := client.XRange(ctx, logKey, joined[0], joined[0]).Val()[0].Values["1"]; got != "w r" {
		t.Errorf("the log has %q", got)
	}
	got := r.openIn(&changelog.State{Epoch: transport.Number(epoch), Fields: state})
	if want := (openRecovery{id: joined[0], from: "-", done: true}); got != want {
		t.Errorf("it is read as %+v, want %+v", got, want)
	}
}

func TestEachLostRecordIsOneInstancesToReplay(t *testing.T) {
	own, members, first, last, cleared := changelog.Parse("1-0", "k A users 1"), changelog.Parse("2-0", "k B users 2"),
		changelog.Parse("3-0", "k LEFT users 3"), changelog.Parse("4-0", "k LEFT users 4"), changelog.Parse("5-0", "c 9 users")
	l := &loss{readFromFork: true, records: []changelog.Record{own, members, first, last, cleared, changelog.Parse("6-0", "w")}}
	claims := l.claims("A", []string{"A", "B"})
	for _, c := range []struct {
		won  []string
		want []changelog.Record
	}{
		{nil, []changelog.Record{own}},
		{[]string{"LEFT:4-0"}, []changelog.Record{own, first, last}},
		{[]string{"9:users"}, []changelog.Record{own, cleared}},
	} {
		if got := l.toReplay("A", claims, c.won); !slices.Equal(got, c.want) {
			t.Errorf("having won %q of %q, it replays %v", c.won, claims, got)
		}
	}
}
