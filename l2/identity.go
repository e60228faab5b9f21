package l2

import (
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"
)

// askAgainAfter is the pause after Redis has declined to give its id.
const askAgainAfter = time.Minute

var replicationID = regexp.MustCompile(`master_replid:([0-9a-f]+)`)

// identity finds a server's replication id, which changes with each restart and
// promotion, where Redis does not give it to scripts.
type identity struct {
	needed     bool // a script has not found it
	declinedAt time.Time
}

// ask returns the id of the server that holds key, or "" if that is not needed or not to be had.
func (id *identity) ask(s *Store, key string) (string, error) {
	if !id.needed || time.Since(id.declinedAt) < askAgainAfter {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	var server redis.Cmdable = s.conn.UniversalClient
	if cluster, ok := server.(*redis.ClusterClient); ok {
		master, err := cluster.MasterForKey(ctx, key)
		if err != nil {
			return "", err
		}
		server = master
	}
	// Past the transport, for which a denial would be a fault to count and log.
	info, err := server.Info(ctx, "replication").Result()
	if _, declined := errors.AsType[redis.Error](err); err != nil && !declined {
		return "", err
	}
	if found := replicationID.FindStringSubmatch(info); found != nil {
		return found[1], nil
	}
	if id.declinedAt.IsZero() {
		s.logger.Info("Redis does not give its replication id; a gap in the log will count as a loss. Allow INFO to avoid that")
	}
	id.declinedAt = time.Now()
	return "", nil
}
