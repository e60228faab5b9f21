package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/tiercache/tiercache/internal/faultproxy"
)

// startEmbeddedRedis runs miniredis on a free loopback port.
func startEmbeddedRedis() (redisURL string, stop func(), err error) {
	server, err := miniredis.Run()
	if err != nil {
		return "", nil, fmt.Errorf("starting the embedded Redis: %w", err)
	}
	// miniredis expires keys only when its clock is advanced by hand.
	last := time.Now()
	stopClock := repeat(250*time.Millisecond, func(context.Context) {
		now := time.Now()
		server.FastForward(now.Sub(last))
		last = now
	})
	return "redis://" + server.Addr(), func() {
		stopClock()
		server.Close()
	}, nil
}

// proxyRedis puts a proxy on this instance's way to Redis, and returns the URL that leads through it.
func proxyRedis(redisURL string) (*faultproxy.Proxy, string, error) {
	u, err := url.Parse(redisURL)
	if err != nil || u.Scheme != "redis" || u.Hostname() == "" {
		return nil, "", errors.New("with -demo, -redis must be a single server without TLS: redis://host:port")
	}
	proxy, err := faultproxy.Start(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")))
	if err != nil {
		return nil, "", err
	}
	u.Host = proxy.Addr()
	return proxy, u.String(), nil
}

// repeat calls fn on a period until stop, which waits for it.
func repeat(period time.Duration, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				fn(ctx)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
