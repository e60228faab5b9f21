package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"html"
	"log"
	"strings"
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

func memberIDs(ctx context.Context, db *sql.DB, team string) (ids []int64, err error) {
	rows, err := db.QueryContext(ctx, "SELECT id FROM users WHERE team = $1 ORDER BY id", team)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

func Example_listing() {
	ctx, db := context.Background(), must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	must(db.ExecContext(ctx, `CREATE TABLE users (id INTEGER, name TEXT, team TEXT);
		INSERT INTO users VALUES (1, 'Ann', 'red'), (2, 'Bob', 'red')`))
	group := must(tiered.NewGroup(tiered.GroupConfig{}))
	defer group.Close()
	users := must(tiered.New(group, tiered.Config[int64, User]{Name: "users", TTL: time.Hour, Load: sqlLoader(db)}))

	members, err := tiered.New(group, tiered.Config[string, []User]{
		Name: "members", TTL: time.Hour,
		Load: func(ctx context.Context, team string) (list []User, err error) {
			ids, err := memberIDs(ctx, db, team) // SELECT id FROM users WHERE team = $1 ORDER BY id
			if err != nil {
				return nil, err
			}
			found, err := users.GetMany(ctx, ids)
			for _, id := range ids {
				if user, ok := found[id]; ok {
					list = append(list, user)
				}
			}
			return list, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	move := func(id int64, team string) error {
		return group.Write(ctx, func(ctx context.Context) error {
			if err := errors.Join(users.Delete(ctx, id), members.Delete(ctx, team)); err != nil {
				return err
			}
			_, err := db.ExecContext(ctx, "UPDATE users SET team = $1 WHERE id = $2", team, id)
			return err
		})
	}
	show := func(err error) {
		fmt.Println(must(members.Get(ctx, "red")), must(members.Get(ctx, "blue")), err)
	}

	show(nil)
	show(rename(ctx, db, users, 1, "Anna"))
	show(move(2, "blue"))
	// Output:
	// [{1 Ann} {2 Bob}] [] <nil>
	// [{1 Anna} {2 Bob}] [] <nil>
	// [{1 Anna}] [{2 Bob}] <nil>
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
