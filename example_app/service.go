package main

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/l2"
)

// options are the command line.
type options struct {
	addr, redisURL, dsn, adminToken string
	demo, feed                      bool
	redisTimeout                    time.Duration
	audit                           float64
}

// service is the catalogue with all that it runs on.
type service struct {
	handler  http.Handler
	catalog  *catalog
	cleanups []func()
}

func startService(ctx context.Context, opts options, logger *slog.Logger) (_ *service, err error) {
	s := new(service)
	defer func() {
		if err != nil {
			s.close()
		}
	}()

	db, closeDB, err := openDatabase(ctx, opts.dsn, opts.feed)
	if err != nil {
		return nil, err
	}
	s.onClose(closeDB)

	redis := l2.Config{URL: opts.redisURL, Prefix: "catalog", Timeout: opts.redisTimeout}
	if redis.URL == "" {
		var stop func()
		if redis.URL, stop, err = startEmbeddedRedis(); err != nil {
			return nil, err
		}
		s.onClose(stop)
		redis.Timeout = cmp.Or(redis.Timeout, time.Second) // miniredis runs scripts far slower than Redis
	}
	var proxy *faultproxy.Proxy
	if opts.demo {
		if proxy, redis.URL, err = proxyRedis(redis.URL); err != nil {
			return nil, err
		}
		s.onClose(proxy.Close)
	}

	if s.catalog, err = openCatalog(&store{db: db}, redis, opts, logger); err != nil {
		return nil, err
	}
	s.onClose(func() { _ = s.catalog.close() }) // the group logs any writes that it has to leave
	if opts.feed {
		feed, err := s.catalog.follow(ctx, opts.dsn)
		if err != nil {
			return nil, err
		}
		s.onClose(feed.Close)
	}

	mux := newRoutes(s.catalog, logger)
	if opts.demo {
		controls := &demo{catalog: s.catalog, proxy: proxy}
		mux.Handle("GET /demo/{$}", controls)
		mux.Handle("POST /demo/{control}", controls)
		s.onClose(func() { controls.apply(ctx, "heal") })
		s.onClose(startTraffic(s.catalog))
	}
	s.handler = http.NewCrossOriginProtection().Handler(mux)
	return s, nil
}

func (s *service) onClose(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *service) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}
