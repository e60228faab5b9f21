// Package crashtest has only a test: processes that write through Group.Write are killed at random, while
// others read from a PostgreSQL standby that falls behind. It logs its seed, and how long the old rows lasted.
//
//	go test ./internal/crashtest -v
//	go test ./internal/crashtest -seed 1234 -kills 1000
package crashtest
