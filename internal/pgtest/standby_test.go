package pgtest_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/pgtest"
)

func TestStandbyFollowsThePrimaryUnlessItIsPaused(t *testing.T) {
	server := pgtest.Start(t)
	primary := server.NewDatabase(t)
	primary.Exec("CREATE TABLE numbers AS SELECT 1 AS n")
	standby := server.StartStandby()
	want := func(want int) {
		t.Helper()
		var got int
		if standby.CopyOf(primary).Scan("SELECT n FROM numbers", &got); got != want {
			t.Errorf("the standby has %d, want %d", got, want)
		}
	}
	standby.CatchUp()
	if err := standby.PauseReplay(func() {
		primary.Exec("UPDATE numbers SET n = 2")
		time.Sleep(100 * time.Millisecond)
		want(1)
	}); err != nil {
		t.Fatal(err)
	}
	standby.CatchUp()
	want(2)
}
