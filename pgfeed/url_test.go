package pgfeed_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/pgtest"
	"github.com/tiercache/tiercache/pgfeed"
)

func TestTheURLsThatLibpqTakesAreAccepted(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux takes the system's certificates from a file")
	}
	postgres := pgtest.Start(t)
	t.Setenv("SSL_CERT_FILE", postgres.EnableTLS())
	f := newFleet(t, postgres, nil, usersTable+threeUsers+published)
	in := f.open()
	url, _, _ := strings.Cut(f.db.URL, "?")
	for _, parameters := range []string{
		"sslmode=require&channel_binding=require",
		"sslrootcert=system",
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=10000",
		"gssencmode=disable&fallback_application_name=shop&target_session_attrs=read-write&connect_timeout=5",
		"default_query_exec_mode=simple_protocol&statement_cache_capacity=0",
	} {
		cfg := in.config()
		cfg.URL = url + "?" + parameters
		in.startFeed(cfg).awaitActive()
		in.warm(1)
		f.db.Exec(`UPDATE users SET name = '` + parameters + `' WHERE id = 1`)
		in.await(in.users, 1, parameters)
		in.feed.Close()
	}

	cfg := in.config()
	cfg.URL = url + "?gssencmode=require"
	if _, err := pgfeed.Start(t.Context(), in.group, cfg); err == nil || !strings.Contains(err.Error(), "only with TLS") {
		t.Errorf("got %v for encryption that the feed cannot give", err)
	}
}
