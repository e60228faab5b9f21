package l2_test

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/l2"
)

// A Config goes in the field Redis of tiered.GroupConfig. Printing one does not give its password away.
func ExampleConfig() {
	cfg := l2.Config{
		URL:        "redis+sentinel://10.0.0.1:26379?master_name=main&addr=10.0.0.2:26379&password=secret",
		Prefix:     "shop",
		Timeout:    50 * time.Millisecond,
		LogLength:  500_000,
		OutboxSize: 20_000,
	}
	fmt.Println(cfg)
	// Output: {Prefix:shop Timeout:50ms LogLength:500000 OutboxSize:20000}
}
