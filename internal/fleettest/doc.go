// Package fleettest has only tests: several instances of package tiered on real
// Redis servers, while links and servers fail.
//
// The randomised test runs for longer, or repeats one round, by flag:
//
//	go test ./internal/fleettest -run Random -rounds 64 -episodes 50
//	go test ./internal/fleettest -run Random -rounds 1 -seed 1234
package fleettest
