package wire

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// Config is l2.Config, which documents the fields, for the packages that l2 imports. Each converts to the other.
type Config struct {
	URL         string
	Client      redis.UniversalClient
	Prefix      string
	Timeout     time.Duration
	LogLength   int
	OutboxSize  int
	OutboxBytes int64
}
