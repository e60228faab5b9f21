package degrade_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// At the error level an optional cache leaves the database to the core ones.
func Example() {
	changes := make(chan degrade.Change, 1)
	group, err := tiered.NewGroup(tiered.GroupConfig{Degrade: degrade.Config{
		Rate:          500, // loads a second, for the whole fleet
		Instances:     4,   // the least fleet to assume without Redis
		MaxConcurrent: 32,  // loads at once, in this process
		OnChange:      func(c degrade.Change) { changes <- c },
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	tips, err := tiered.New(group, tiered.Config[int, string]{
		Name:     "tips",
		Load:     func(context.Context, int) (string, error) { return "try the soup", nil },
		TTL:      time.Minute,
		Optional: true,
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	err = group.SetLevel(ctx, degrade.Error, tiered.Switch{Reason: "index rebuild", For: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	change := <-changes
	fmt.Printf("%v to %v: %s\n", change.From, change.To, change.Reason)
	_, err = tips.Get(ctx, 1)
	fmt.Println("shed:", errors.Is(err, degrade.ErrShed))
	// Output:
	// normal to error: index rebuild
	// shed: true
}
