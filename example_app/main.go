// Command example_app is a product catalogue on tiercache. It needs nothing
// installed: by default it embeds a Redis and an SQLite database.
//
// catalog.go shows how to use the library. The other files are plumbing: service.go starts the parts, routes.go is the
// HTTP API, store.go and database.go are the SQL, redis.go embeds a Redis, and demo.go, spoil.go and traffic.go are for -demo.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	var opts options
	flag.StringVar(&opts.addr, "addr", "127.0.0.1:8080", "the `host:port` to listen on")
	flag.StringVar(&opts.redisURL, "redis", "", "the `URL` of a real Redis (default: an embedded one)")
	flag.DurationVar(&opts.redisTimeout, "redis-timeout", 0, "all that Redis may add to a read (default: 100ms, or 1s for the embedded one)")
	flag.StringVar(&opts.dsn, "db", "", "the `DSN` of a PostgreSQL database (default: a temporary SQLite one)")
	flag.BoolVar(&opts.feed, "feed", false, "follow the changes to -db, so that plain SQL reaches the caches")
	flag.StringVar(&opts.adminToken, "admin-token", "", "the bearer `token` for /admin/ (default: generated and printed)")
	flag.Float64Var(&opts.audit, "audit", 0.05, "the `share` of cached products served that are compared with the database; 0 is none")
	flag.BoolVar(&opts.demo, "demo", false, "add background traffic, and controls at /demo/ that harm Redis and the database")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "example_app takes only flags:")
		flag.PrintDefaults()
		os.Exit(2)
	}
	logging.Disable() // go-redis logs each failed dial; the group logs each change of state

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	if err := run(ctx, opts); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "example_app:", err)
		os.Exit(1)
	}
	fmt.Println("Stopped.")
}

func run(ctx context.Context, opts options) error {
	if host, _, err := net.SplitHostPort(opts.addr); err == nil && opts.demo && !isLoopback(host) {
		return errors.New("with -demo, -addr must be a loopback address, since the controls need no token")
	}
	if opts.feed && opts.dsn == "" {
		return errors.New("-feed follows PostgreSQL, so it needs -db")
	}
	listener, err := net.Listen("tcp", opts.addr)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	defer listener.Close()

	shownToken := "<the value of -admin-token>"
	if opts.adminToken == "" {
		opts.adminToken = rand.Text()
		shownToken = opts.adminToken
	}
	s, err := startService(ctx, opts, slog.Default())
	if err != nil {
		return err
	}
	defer s.close()

	server := &http.Server{Handler: s.handler, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Print(welcome(opts, "http://"+listener.Addr().String(), shownToken))
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}

func welcome(opts options, base, token string) string {
	text := `Listening on BASE. Try:

  curl -i BASE/products/1    # twice, and watch X-Cache
  curl -X PUT -d '{"name": "Teapot", "price_cents": 1250}' BASE/products/1
  curl 'BASE/products?ids=1,2,3'
  curl -i BASE/products/1/recommendations
  curl -i BASE/bands/12
  curl -H 'Authorization: Bearer TOKEN' BASE/admin/status

Admin page:  BASE/admin/
Admin token: TOKEN
Metrics:     BASE/metrics
`
	if opts.demo {
		text += "Demo:        BASE/demo/    <- open this, break something, and watch the level\n"
	} else {
		text += "\nRun with -demo to watch it ride out failures.\n"
	}
	if opts.redisURL != "" && opts.dsn == "" {
		text += "This database is temporary and this instance's own. For instances that agree, give them one with -db.\n"
	}
	if opts.feed {
		text += "The feed's slot outlives this program and keeps PostgreSQL's log. When you are done, run:\n" +
			"  SELECT pg_drop_replication_slot('" + feedSlot + "');\n"
	}
	return strings.NewReplacer("BASE", base, "TOKEN", token).Replace(text) + "\n"
}
