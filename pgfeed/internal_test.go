package pgfeed

import (
	"encoding/json"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/pgtest"
)

func TestSnapshotsAllowForWraparound(t *testing.T) {
	const wrap = 1 << 32
	now := snapshot{end: wrap + 10, running: []int64{wrap - 2, wrap + 5}}
	for xid, want := range map[uint32]bool{wrap - 3: true, wrap - 2: false, 4: true, 5: false, 9: true, 10: false, 11: false} {
		if now.sees(xid) != want {
			t.Errorf("sees(%d) is not %v", xid, want)
		}
	}
}

func TestLagIsTheAgeOfWhatIsUnconfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := lagMeter{caughtUp: time.Now(), allowance: 2 * time.Second}
		var server pglogrepl.LSN = 1e6
		run := func(what string, seconds int, behind pglogrepl.LSN, want time.Duration) {
			for range seconds {
				time.Sleep(time.Second)
				server++
				m.sample(time.Now(), server, server-min(server, behind))
			}
			if got := m.read(); got != want || len(m.waiting) > maxLagSamples {
				t.Errorf("%s: the lag is %v with %d samples, want %v", what, got, len(m.waiting), want)
			}
		}
		run("one sample behind", 10, 1, 0)
		run("steadily behind", 100, 30, 28*time.Second)
		run("caught up", 1, 0, 0)
		run("stuck", 5000, 1e9, 4998*time.Second)
		server = 10
		run("after a restore", 2, 1, 0)
		time.Sleep(time.Minute)
		run("unable to ask", 0, 0, 59*time.Second)
	})
}

func TestTheHandoverKeepsItsFormat(t *testing.T) {
	const golden = `{"reader":7,"tables":{"users":{"caches":["users","teams"],"members":1,"columns":2,"files":3}},"position":4}`
	text, err := json.Marshal(handover{7, map[string]followedTable{"users": {[]string{"users", "teams"}, fingerprint{1, 2, 3}}}, 4})
	if err != nil || string(text) != golden {
		t.Errorf("got %s and error %v", text, err)
	}
}

func TestStandbyNamesAreMatchedAsTheServerDoes(t *testing.T) {
	for names, want := range map[string]bool{
		`*`: true, `"*"`: true, `2(a,*)`: true, `FIRST 1 (a, PGFEED)`: true, `"a""", "PgFeed"`: true,
		``: false, `pgfeed2`: false, `"a*"`: false, `"a, pgfeed"`: false, `"""pgfeed"""`: false,
	} {
		if matchesFeed(names) != want {
			t.Errorf("matchesFeed(%s) is not %v", names, want)
		}
	}
}

func TestTheAdvisedWALLimitSparesOtherSlots(t *testing.T) {
	for held, want := range map[int64]int64{0: 10, 4 << 30: 10, 6 << 30: 20, 101 << 30: 210} {
		if got := advisedWALLimitGB(held); got != want {
			t.Errorf("with %d bytes held, got %d GB, want %d", held, got, want)
		}
	}
}

func TestDroppedTablesAreForgotten(t *testing.T) {
	t.Parallel()
	db := pgtest.Start(t).NewDatabase(t)
	db.Exec(`CREATE TABLE kept (); CREATE TABLE dropped ()`)
	var kept, dropped uint32
	db.Scan(`SELECT 'kept'::regclass::oid, 'dropped'::regclass::oid`, &kept, &dropped)
	db.Exec(`DROP TABLE dropped`)
	conn, err := pgx.Connect(t.Context(), db.URL)
	if err != nil {
		t.Fatal(err)
	}
	s, d := &session{sql: conn}, newDecoder(nil)
	defer s.close()
	d.describe(&pglogrepl.RelationMessage{RelationID: kept}, nil)
	d.describe(&pglogrepl.RelationMessage{RelationID: dropped}, nil)
	if err := s.forgetDropped(t.Context(), d); err != nil || len(d.descriptions) != 1 || !slices.Equal(d.ignored(), []uint32{kept}) {
		t.Errorf("it remembers %v, with error %v; want only %d", d.descriptions, err, kept)
	}
}
