package admin_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func TestThePageSaysQuietlyWhereTheAuditIsOff(t *testing.T) {
	t.Parallel()
	s := newSite(t, openBrowser(t), "")
	add := func(name string, audit float64) {
		_, err := tiered.New(s.group, tiered.Config[int, int]{Name: name, TTL: time.Hour, Load: s.loadNumber, Audit: audit})
		must(t, err)
	}
	const note = "#notes [data-key=Audit] p.dim"
	s.open()
	s.see(note, "Off for every cache")
	add("audited", 0.01)
	s.see(note, "Off for numbers and words,")
	for i := range 20 {
		add(fmt.Sprint("x", i), 0)
	}
	s.see(note, "Off for numbers, words, x0 and 19 more,")
	s.require(element("#notes") + ".children.length === 2")
	s.see("#headline", "All is well")
}
