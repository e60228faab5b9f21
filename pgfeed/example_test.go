package pgfeed_test

import (
	"context"
	"log"
	"os"

	"github.com/tiercache/tiercache/pgfeed"
	"github.com/tiercache/tiercache/tiered"
)

// The service's own, from tiered.NewGroup and tiered.New. The Config.Tags of rosters gives "team:" and the team.
var (
	group   *tiered.Group
	users   *tiered.Cache[int64, string]
	rosters *tiered.Cache[int64, []string]
)

func ExampleStart() {
	ctx, url := context.Background(), os.Getenv("DATABASE_URL")
	ids := func(r pgfeed.Row) []int64 { return []int64{r.Int64("id")} }
	teams := func(r pgfeed.Row) []string { return []string{"team:" + r.Text("team")} }
	feed, err := pgfeed.Start(ctx, group, pgfeed.Config{
		URL: url, Slot: "shop",
		Tables: []pgfeed.Table{{
			Name: "users", Columns: []string{"id", "team"},
			Rules: []pgfeed.Rule{pgfeed.Keys(users, ids), pgfeed.Tags(teams, rosters.Handle())},
		}},
	})
	if err != nil {
		log.Fatal(err) // with pgfeed.ErrSetup, it says what to run
	}
	defer feed.Close()
}
