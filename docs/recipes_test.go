package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"html"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite"

	"github.com/tiercache/tiercache/tiered"
)

type User struct {
	ID   int64
	Name string
}

func sqlLoader(db *sql.DB) func(context.Context, int64) (User, error) {
	return func(ctx context.Context, id int64) (u User, err error) {
		err = db.QueryRowContext(ctx, "SELECT id, name FROM users WHERE id = $1", id).Scan(&u.ID, &u.Name)
		if errors.Is(err, sql.ErrNoRows) {
			err = tiered.ErrNotFound
		}
		return u, err
	}
}

func pgxLoader(pool *pgxpool.Pool) func(context.Context, []int64) (map[int64]User, error) {
	return func(ctx context.Context, ids []int64) (map[int64]User, error) {
		rows, _ := pool.Query(ctx, "SELECT id, name FROM users WHERE id = ANY($1)", ids)
		found, u := map[int64]User{}, User{}
		_, err := pgx.ForEachRow(rows, []any{&u.ID, &u.Name}, func() error { found[u.ID] = u; return nil })
		return found, err
	}
}

func rename(ctx context.Context, db *sql.DB, users *tiered.Cache[int64, User], id int64, name string) error {
	return users.Group().Write(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := tx.ExecContext(ctx, "UPDATE users SET name = $1 WHERE id = $2", name, id); err != nil {
			return err
		}
		if err := users.Delete(ctx, id); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func pgxRename(ctx context.Context, pool *pgxpool.Pool, users *tiered.Cache[int64, User], id int64, name string) error {
	return users.Group().Write(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "UPDATE users SET name = $1 WHERE id = $2", name, id); err != nil {
				return err
			}
			return users.Delete(ctx, id)
		})
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example_databaseSQL() {
	ctx, db := context.Background(), must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	must(db.ExecContext(ctx, "CREATE TABLE users (id INTEGER, name TEXT); INSERT INTO users VALUES (1, 'Ann')"))
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	users := must(tiered.New(group, tiered.Config[int64, User]{
		Name: "users", TTL: time.Minute, Load: sqlLoader(db),
	}))

	pages := must(tiered.New(group, tiered.Config[int64, string]{
		Name: "pages", TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (string, error) {
			user, err := users.Get(ctx, id) // with the loader's context
			return "<h1>" + html.EscapeString(user.Name) + "</h1>", err
		},
	}))

	fmt.Println(pages.Get(ctx, 1))
	fmt.Println(rename(ctx, db, users, 1, "Anna"))
	fmt.Println(pages.Get(ctx, 1))
	fmt.Println(users.Get(ctx, 2))
	// Output:
	// <h1>Ann</h1> <nil>
	// <nil>
	// <h1>Anna</h1> <nil>
	// {0 } tiered: not found
}

func Example_pgx() {
	ctx := context.Background()
	pool := must(pgxpool.New(ctx, "postgres://127.0.0.1/shop"))
	defer pool.Close()
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	users := must(tiered.New(group, tiered.Config[int64, User]{Name: "users", TTL: time.Minute, LoadMany: pgxLoader(pool)}))
	fmt.Println(users.GetMany(ctx, []int64{1, 2, 3}))
	fmt.Println(pgxRename(ctx, pool, users, 1, "Anna"))
}

func Example_replicas() {
	ctx, group := context.Background(), must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	fromPrimary := func(_ context.Context, id int64) (User, error) { return User{id, "from the primary"}, nil }
	fromReplica := func(_ context.Context, id int64) (User, error) { return User{id, "from a replica"}, nil }
	users := must(tiered.New(group, tiered.Config[int64, User]{
		Name: "users", TTL: time.Minute,
		Settle: 5 * time.Second,
		Load: func(ctx context.Context, id int64) (User, error) {
			if tiered.RecentlyWritten(ctx) {
				return fromPrimary(ctx, id)
			}
			return fromReplica(ctx, id)
		},
	}))

	fmt.Println(users.Delete(ctx, 1))
	fmt.Println(users.Get(ctx, 1))
	fmt.Println(users.Get(ctx, 2))
	// Output:
	// <nil>
	// {1 from the primary} <nil>
	// {2 from a replica} <nil>
}

func Example_permissions() {
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	loadGrants := func(context.Context, int64) ([]string, error) { return []string{"read"}, nil }
	grants := must(tiered.New(group, tiered.Config[int64, []string]{
		Name: "grants", TTL: time.Minute, Load: loadGrants,
		MaxLag: 2 * time.Second, // past that, ask the database or fail
	}))

	fmt.Println(grants.Get(context.Background(), 1))
	// Output: [read] <nil>
}

type UserKey struct {
	Tenant string
	ID     int64
}

func Example_tenants() {
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	users := must(tiered.New(group, tiered.Config[UserKey, User]{
		Name: "users", TTL: time.Minute,
		Tenant: func(k UserKey) string { return k.Tenant },
		Load:   func(_ context.Context, key UserKey) (User, error) { return User{key.ID, "of " + key.Tenant}, nil },
	}))

	fmt.Println(users.Get(context.Background(), UserKey{"acme", 42}))
	fmt.Println(users.FormatKey(UserKey{"acme", 42}))
	// Output:
	// {42 of acme} <nil>
	// ID=42,Tenant=acme <nil>
}

func TestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := must(tiered.NewGroup(tiered.GroupConfig{}))
		defer group.Close()
		users := must(tiered.New(group, tiered.Config[int64, User]{Name: "users", TTL: time.Hour}))
		_ = users.Set(t.Context(), 1, User{Name: "Ann"})
		_, before, _ := users.GetIfPresent(t.Context(), 1)
		time.Sleep(time.Hour) // takes no time
		if _, after, _ := users.GetIfPresent(t.Context(), 1); !before || after {
			t.Errorf("cached at first: %v; after the TTL: %v", before, after)
		}
	})
}

func Example_spellings() {
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	roles := must(tiered.New(group, tiered.Config[string, []string]{
		Name: "roles", TTL: time.Minute,
		Normalize: strings.ToLower,
		Immutable: true,
		Schema:    "2",
		Load:      func(_ context.Context, email string) ([]string, error) { return []string{"owner of " + email}, nil },
	}))

	fmt.Println(roles.Get(context.Background(), "Ann@Shop.example"))
	// Output: [owner of ann@shop.example] <nil>
}
