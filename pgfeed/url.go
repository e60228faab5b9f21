package pgfeed

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

const applicationName = "pgfeed"

// ignoredParameters only tune libpq or a pool. pgx does not know them, and would send them to the server, which refuses them.
var ignoredParameters = []string{
	"replication", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count",
	"fallback_application_name", "load_balance_hosts", "sslcompression", "gssencmode", "gsslib", "gssdelegation",
}

func parseURL(url string) (*pgx.ConnConfig, error) {
	conn, err := pgx.ParseConfig(url)
	if err != nil {
		// pgx quotes the URL, and cannot always find the password in a broken one.
		return nil, errors.New("pgfeed.Config: field URL is not valid; it looks like postgres://user:password@host:5432/database")
	}
	params := conn.RuntimeParams
	if params["gssencmode"] == "require" {
		return nil, errors.New("pgfeed.Config: field URL has gssencmode=require, and the feed can encrypt only with TLS")
	}
	maps.DeleteFunc(params, func(name, _ string) bool {
		return slices.Contains(ignoredParameters, name) || strings.HasPrefix(name, "pool_")
	})
	params["application_name"] = applicationName
	// The server frees the slot of an instance that has been silent for this long.
	params["wal_sender_timeout"] = cmp.Or(params["wal_sender_timeout"], "20s")
	// The URL may be one for a pooler, which asks for another mode. The feed repeats a few queries that are slow to plan.
	conn.DefaultQueryExecMode, conn.StatementCacheCapacity = pgx.QueryExecModeCacheStatement, 64
	return conn, nil
}
