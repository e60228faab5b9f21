// Package bench holds tiercache's benchmarks. Run them with
//
//	go test -bench . ./bench
//
// Those with Redis start their own redis-server. Each reports the figure that
// it is about as a metric of its own.
package bench
