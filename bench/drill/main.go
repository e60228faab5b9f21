// Command drill rehearses outages: it puts a fleet of tiercache instances under
// load, breaks their Redis and their database, and checks the library's promises.
// It needs redis-server. See docs/drills.md, or run it with -h.
package main

import "github.com/tiercache/tiercache/bench/internal/drill"

func main() { drill.Main(drill.Tiercache()) }
