// Command drill puts tiercache and its peers through the same scenarios, with
// the flags of bench/drill and one more, -cache.
//
//	go run ./drill -scenario redis-frozen
//
// Among the peers, go-redis/cache uses Once with a local TinyLFU, and its tuned variant has 100 ms timeouts, no retries
// and a large pool. rueidisaside has its defaults, and returns Redis's errors. sturdyc has early refreshes and the
// tuned client. Otter refreshes after the TTL, Ristretto is cache-aside, and neither uses Redis.
package main

import "github.com/tiercache/tiercache/bench/internal/drill"

func main() {
	drill.Main(
		drill.Tiercache(),
		drill.Contender{Name: "go-redis-cache", Open: openRedisCache(stockClient)},
		drill.Contender{Name: "go-redis-cache-tuned", Open: openRedisCache(tunedClient)},
		drill.Contender{Name: "rueidisaside", Open: openRueidis},
		drill.Contender{Name: "sturdyc", Open: openSturdyc},
		drill.Contender{Name: "otter", Open: openOtter},
		drill.Contender{Name: "ristretto", Open: openRistretto},
	)
}
