// Package redistest runs real Redis servers on loopback for tests, benchmarks
// and drills: alone, behind Sentinel, or as a Cluster.
//
// It runs redis-server from the PATH, or the program that TIERCACHE_REDIS_SERVER
// names, which must be Redis 7.0 or later, or Valkey. Without redis-server the
// caller is skipped, or fails if TIERCACHE_REQUIRE_REDIS is set. Under
// go test -short it is always skipped.
//
// Servers are killed on cleanup and, on Linux, when the calling process dies.
// Failures go to the Fatalf of the TB that started the server.
package redistest

import "github.com/tiercache/tiercache/internal/testserver"

// TB is the part of testing.TB that this package uses.
type TB = testserver.TB
