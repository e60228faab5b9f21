package docs_test

// This whole file is the recipe for a test in recipes.md.

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func TestNamesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, err := tiered.NewGroup(tiered.GroupConfig{})
		if err != nil {
			t.Fatal(err)
		}
		defer group.Close()

		row := "Ann" // the database
		names, err := tiered.New(group, tiered.Config[int64, string]{
			Name: "names", TTL: time.Hour,
			Load: func(context.Context, int64) (string, error) { return row, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		want := func(name string) {
			t.Helper()
			if got, err := names.Get(t.Context(), 1); got != name || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, name)
			}
		}

		want("Ann")
		row = "Anna"
		want("Ann") // still cached
		time.Sleep(time.Hour)
		want("Anna")
	})
}
