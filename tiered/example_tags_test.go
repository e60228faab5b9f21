package tiered_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// A list has a tag for each of its rows, one for its query, and its tenant's.
func ExampleGroup_Invalidate() {
	type Shelf struct{ Tenant, Name string }
	rows := map[Shelf][]string{{"acme", "drinks"}: {"tea", "milk"}, {"acme", "dairy"}: {"milk"}, {"zenith", "drinks"}: {"juice"}}

	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	shelves, err := tiered.New(group, tiered.Config[Shelf, []string]{
		Name: "shelves", TTL: time.Hour,
		Load: func(_ context.Context, s Shelf) ([]string, error) { return rows[s], nil },
		Tags: func(s Shelf, products []string) []string {
			tags := []string{"tenant:" + s.Tenant, "shelf:" + s.Name}
			for _, product := range products {
				tags = append(tags, "product:"+product)
			}
			return tags
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	show := func(err error) {
		for _, r := range shelves.LookupMany(ctx, []Shelf{{"acme", "drinks"}, {"acme", "dairy"}, {"zenith", "drinks"}}) {
			fmt.Print(r.Tier, " ")
		}
		fmt.Println(err)
	}
	show(nil)

	err = group.Invalidate(ctx, "product:tea") // after the commit
	show(err)
	rows[Shelf{"acme", "dairy"}] = []string{"milk", "cheese"}
	show(group.Invalidate(ctx, "shelf:dairy")) // no list has a new row's tag yet
	show(group.Invalidate(ctx, "tenant:acme"))
	// Output:
	// source source source <nil>
	// source l1 l1 <nil>
	// l1 source l1 <nil>
	// source source l1 <nil>
}
