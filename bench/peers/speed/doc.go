// Package speed has the benchmarks that set tiercache beside its peers.
// Compare them with benchstat -col /cache.
package speed
