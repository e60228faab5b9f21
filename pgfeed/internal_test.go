package pgfeed

import (
	"context"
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

func TestProgressIsTheTimeOfTheLastSampleThatWasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m lagMeter
		var server pglogrepl.LSN = 1e6
		run := func(what string, seconds int, behind pglogrepl.LSN, want time.Duration) {
			for range seconds {
				time.Sleep(time.Second)
				server++
				m.sample(time.Now(), server)
				m.pass(server - min(server, behind))
			}
			if got := time.Since(m.caughtUp); got != want || len(m.waiting) > maxLagSamples {
				t.Errorf("%s: it is %v behind with %d samples, want %v", what, got, len(m.waiting), want)
			}
		}
		run("one sample behind", 10, 1, time.Second)
		run("steadily behind", 100, 30, 30*time.Second)
		run("caught up", 1, 0, 0)
		run("stuck", 5000, 1e9, 5000*time.Second)
		run("caught up again", 1, 0, 0)
	})
}

func TestTheHandoverKeepsItsFormat(t *testing.T) {
	const golden = `{"reader":7,"tables":{"users":{"caches":["users","teams"],"fingerprint":{"sent":1,"rows":-2,"rewritten":3,"harmless":4}}},` +
		`"cause":"why","server":{"system":"5","timeline":6,"stats_reset":7},"position":8,"written":9,"last_commit":{"end":10,"time":11},"attempts":2}`
	text, err := json.Marshal(handover{
		7, map[string]followedTable{"users": {[]string{"users", "teams"}, &fingerprint{1, -2, 3, 4}}}, "why", server{"5", 6, 7}, 8, 9, commit{10, 11}, 2,
	})
	if err != nil || string(text) != golden {
		t.Errorf("got %s and error %v", text, err)
	}
}

// Release c9359d9 did not record the server, so nothing shows that it has had no crash.
func TestAHandoverOfTheFirstReleaseOpensAndLeadsToAClear(t *testing.T) {
	var h handover
	err := json.Unmarshal([]byte(`{"reader":7,"tables":{"users":{"caches":["users"],"members":18446744073709551615,"columns":2,"files":3}}}`), &h)
	if cause := h.discontinuity(server{"5", 1, 7}, slotState{}); err != nil || h.Reader != 7 || len(h.Tables["users"].Caches) != 1 || cause == "" {
		t.Errorf("got %+v, error %v and cause %q", h, err, cause)
	}
}

func TestWhatCannotBeDecodedIsAChangeOfAnyRow(t *testing.T) {
	const followed, other = "\x00\x00\x00\x01", "\x00\x00\x00\x02"
	const description = "R" + followed + "public\x00users\x00d\x00\x01" + "\x01id\x00\x00\x00\x00\x17\xff\xff\xff\xff"
	const row = "N\x00\x01t\x00\x00\x00\x017"
	for name, c := range map[string]struct {
		messages             []string
		readable, unreadable int
	}{
		"a row":                       {[]string{description, "I" + followed + row}, 1, 0},
		"a row that is cut short":     {[]string{description, "I" + followed + row[:6]}, 0, 1},
		"a row without columns":       {[]string{description, "I" + followed + "N\x00\x00"}, 0, 1},
		"a row that is not described": {[]string{"I" + followed + row}, 0, 1},
		"a damaged description":       {[]string{description, description[:12], "I" + followed + row}, 0, 3},
		"a kind of message to come":   {[]string{"?" + other}, 0, 2},
		"an empty message":            {[]string{""}, 0, 0},
		"another table's bad row":     {[]string{"I" + other + "N\x00\x00"}, 0, 0},
		"a type and an origin":        {[]string{"Y" + other + "public\x00mood\x00", "O" + other + other + "node\x00"}, 0, 0},
	} {
		d := newDecoder([]Table{{Columns: []string{"id"}}, {}}, func(_ context.Context, m *pglogrepl.RelationMessage) (*pglogrepl.RelationMessage, error) {
			return m, nil
		})
		d.redefine([]definition{{members: []member{{OID: 1}}}, {}})
		for _, message := range c.messages {
			if _, err := d.add(t.Context(), []byte(message)); err != nil {
				t.Fatal(name, err)
			}
		}
		changes, _ := d.take()
		readable := slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return c.unreadable != nil })
		if len(readable) != c.readable || len(changes)-len(readable) != c.unreadable {
			t.Errorf("%s: got %+v, want %d readable and %d not", name, changes, c.readable, c.unreadable)
		}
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
	s, d := &session{sql: conn}, newDecoder(nil, nil)
	defer s.close()
	d.descriptions[kept], d.descriptions[dropped] = &pglogrepl.RelationMessage{}, &pglogrepl.RelationMessage{}
	if err := s.forgetDropped(t.Context(), d); err != nil || len(d.descriptions) != 1 || d.descriptions[kept] == nil {
		t.Errorf("it remembers %v, with error %v; want only %d", d.descriptions, err, kept)
	}
}
