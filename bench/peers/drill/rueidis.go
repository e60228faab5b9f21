package main

import (
	"context"
	"encoding/json"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/tiercache/tiercache/bench/internal/drill"
)

func openRueidis(env drill.Env) (drill.Instance, error) {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{env.RedisAddr}},
	})
	if err != nil {
		return drill.Instance{}, err
	}
	return drill.Instance{
		Get: func(ctx context.Context, id int64) (row drill.Row, err error) {
			text, err := client.Get(ctx, env.TTL, keyOf(id), func(ctx context.Context, _ string) (string, error) {
				row, err := loadOrAbsent(ctx, env, id)
				if err != nil {
					return "", err
				}
				text, err := json.Marshal(row)
				return string(text), err
			})
			if err == nil {
				err = json.Unmarshal([]byte(text), &row)
			}
			return unlessAbsent(row, err)
		},
		Write: func(ctx context.Context, row drill.Row) error { return client.Del(ctx, keyOf(row.ID)) },
		Close: client.Close,
	}, nil
}
