package warmup_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func Example() {
	ctx := context.Background()
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	squares, err := tiered.New(group, tiered.Config[int, int]{
		Name: "squares",
		TTL:  time.Hour,
		Load: func(_ context.Context, n int) (int, error) { return n * n, nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	runner, err := warmup.New(squares.Handle(), warmup.Config{Source: warmup.Slice(squares, []int{1, 2, 3})})
	if err != nil {
		log.Fatal(err)
	}
	if err := runner.Wait(ctx); err != nil { // until it is warm, or 30 s have passed
		log.Fatal(err)
	}
	first, _ := squares.Lookup(ctx, 3)
	fmt.Println(first.Value, "from", first.Tier)

	// Later, by hand.
	result, err := runner.Run(ctx, warmup.Request{Source: warmup.Text([]byte("3\n4\nfive\n"))})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Loaded, "loaded,", result.Resident, "resident; line", result.Problems[0].Line, "is no key")
	// Output:
	// 9 from l1
	// 1 loaded, 2 resident; line 3 is no key
}

// The application's own.
var users *tiered.Cache[int64, string]

// A new instance warms itself with what the fleet is reading.
func ExampleHot() {
	ctx := context.Background()
	runner, err := warmup.New(users.Handle(), warmup.Config{Source: warmup.Hot()}) // starts at once
	if err != nil {
		log.Fatal(err)
	}
	err = runner.Wait(ctx) // or answer the readiness probe with runner.Ready()
	if err != nil {
		log.Fatal(err)
	}

	// By hand, ahead of a rush:
	result, err := runner.Run(ctx, warmup.Request{Source: warmup.File("sale.txt"), Reload: true})
	fmt.Println(result.State, result.Resident, err)
}
