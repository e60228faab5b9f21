package redisconn

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	errCaching      = errors.New("client-side caching would bring back overwritten values; turn it off")
	errReplicaReads = errors.New("reads from replicas would bring back overwritten values; turn them off")
)

// adopt accepts a user's client only if its public options show that it cannot serve an overwritten value.
func adopt(supplied redis.UniversalClient, ioTimeout time.Duration) (redis.UniversalClient, error) {
	switch client := supplied.(type) {
	case *redis.Client:
		if client == nil {
			return nil, errors.New("a nil *redis.Client")
		}
		return client.WithTimeout(ioTimeout), refuseCaching(client.Options())
	case *redis.ClusterClient:
		switch {
		case client == nil:
			return nil, errors.New("a nil *redis.ClusterClient")
		case client.Options().ReadOnly:
			return nil, errReplicaReads
		case client.Options().ClientSideCacheConfig != nil:
			return nil, errCaching
		}
		return client, nil
	case *redis.Ring:
		return nil, errors.New("a Ring moves keys between servers and would bring back overwritten values; use Cluster")
	}
	return nil, fmt.Errorf("a %T cannot be checked for client-side caching and reads from replicas; "+
		"supply a *redis.Client or a *redis.ClusterClient, with hooks in place of a wrapper", supplied)
}

func refuseCaching(opt *redis.Options) error {
	if opt.ClientSideCache != nil || opt.ClientSideCacheConfig != nil {
		return errCaching
	}
	return nil
}
