package writequeue_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

// The application's own.
var (
	db     *sql.DB
	prices *tiered.Cache[string, int]
	queue  *writequeue.Queue[string, int]
)

// A deleted row stays, with no price, so that its sequence still holds off older writes.
const upsert = `
INSERT INTO prices (sku, cents, sequence) VALUES ($1, $2, $3)
ON CONFLICT (sku) DO UPDATE SET cents = $2, sequence = $3 WHERE prices.sequence < $3`

func applyPrice(ctx context.Context, w writequeue.Write[string, int]) error {
	result, err := db.ExecContext(ctx, upsert, w.Key, sql.Null[int]{V: w.Value, Valid: !w.Delete}, w.Sequence)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && changed == 0 {
		return tiered.ErrOutdated
	}
	return err
}

func Example() {
	queue, err := writequeue.New(prices, writequeue.Config[string, int]{Apply: applyPrice})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close() // before the group

	ctx := context.Background()
	err = queue.Set(ctx, "tea", 450) // or queue.Delete(ctx, "tea")
	switch {
	case errors.Is(err, writequeue.ErrFull):
		fmt.Println("not queued; try later")
	case err != nil:
		fmt.Println("not confirmed:", err)
	}
}

func ExampleQueue_SetAside() {
	ctx := context.Background()
	for failed, err := range queue.SetAside(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q = %q failed %d times: %s\n", failed.Key, failed.Value, failed.Attempts, failed.Reason)
		if err := queue.Discard(ctx, failed); err != nil {
			log.Fatal(err)
		}
	}
}
