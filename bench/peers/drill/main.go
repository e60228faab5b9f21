// Command drill puts tiercache and its peers through the same scenarios, with
// the flags of bench/drill and one more, -cache.
//
//	go run ./drill -scenario redis-frozen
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
