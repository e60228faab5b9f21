package redisconn

import (
	"errors"
	"reflect"

	"github.com/redis/go-redis/v9"
)

var errCaching = errors.New("client-side caching would bring back overwritten values; turn it off")

func refuseCaching(opt *redis.Options) error {
	if opt.ClientSideCache != nil || opt.ClientSideCacheConfig != nil {
		return errCaching
	}
	return nil
}

// refuseCachingMembers reads the settings that a MultiDBClient was made with. It has no method that tells them.
func refuseCachingMembers(client *redis.MultiDBClient) error {
	members := field(reflect.ValueOf(client), "core", "opts", "Clients")
	if members.Kind() != reflect.Slice {
		return nil
	}
	for _, member := range members.Seq2() {
		for _, setting := range [][]string{
			{"Options", "ClientSideCache"}, {"Options", "ClientSideCacheConfig"}, {"ClusterOptions", "ClientSideCacheConfig"},
		} {
			if value := field(member, setting...); value.IsValid() && !value.IsZero() {
				return errCaching
			}
		}
	}
	return nil
}

// field follows a path of field names, and returns the zero Value if it leads nowhere.
func field(v reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		v = v.FieldByName(name)
	}
	return v
}
