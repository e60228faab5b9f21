package tiered_test

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/tiercache/tiercache/tiered"
)

func renameProduct(ctx context.Context, db *sql.DB, group *tiered.Group, products *tiered.Cache[int, Product], id int, name string) error {
	return group.Write(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := tx.ExecContext(ctx, "UPDATE products SET name = $1 WHERE id = $2", name, id); err != nil {
			return err
		}
		if err := products.Delete(ctx, id); err != nil { // before the commit
			return err
		}
		return tx.Commit()
	})
}

var _ = renameProduct // the manual shows it, and no example has a database to run it on

// Name the keys before the commit. They are invalidated when the function ends, also if the process dies.
func ExampleGroup_Write() {
	ctx, shop := context.Background(), newShop()
	defer shop.close()
	products := shop.open(tiered.GroupConfig{Redis: shop.startRedis()}, shop.config())
	_, _ = products.Get(ctx, 1)

	err := products.Group().Write(ctx, func(ctx context.Context) error {
		if err := products.Delete(ctx, 1); err != nil {
			return err
		}
		return shop.Save(ctx, Product{Name: "lamp"})
	})
	_, cached, _ := products.GetIfPresent(ctx, 1)
	fmt.Println(err, "cached:", cached)
	// Output: <nil> cached: false
}
