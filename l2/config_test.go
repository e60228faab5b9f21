package l2

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wire"
)

func TestOpenNamesTheBadField(t *testing.T) {
	url := "unix://" + t.TempDir() + "/none.sock"
	for want, cfg := range map[string]Config{
		"field URL or Client":        {},
		"fields URL and Client":      {URL: url, Client: (*redis.Client)(nil)},
		"field Client: a nil":        {Client: (*redis.Client)(nil)},
		`field Prefix is "a{b"`:      {URL: url, Prefix: "a{b"},
		"field Timeout is 100ns":     {URL: url, Timeout: 100},
		"field Timeout is 1m0s":      {URL: url, Timeout: time.Minute},
		"field LogLength is -1":      {URL: url, LogLength: -1},
		"field OutboxSize is -1":     {URL: url, OutboxSize: -1},
		"field OutboxBytes is -1":    {URL: url, OutboxBytes: -1},
		"unexpected option: unknown": {URL: url + "?unknown=1"},
	} {
		cfg.Prefix = cmp.Or(cfg.Prefix, "shop")
		if _, err := open(wire.Config(cfg), wire.Instance{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
