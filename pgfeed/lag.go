package pgfeed

import (
	"time"

	"github.com/jackc/pglogrepl"
)

const maxLagSamples = 4096

// lagMeter turns positions into time. It needs no message from the stream and no
// other machine's clock, so it works on every instance, also while none is active.
type lagMeter struct {
	allowance time.Duration // a healthy feed is seen to confirm one sample by the next
	caughtUp  time.Time     // all that was committed before has been confirmed
	waiting   []lagSample   // oldest first
}

type lagSample struct {
	at       time.Time
	position pglogrepl.LSN
}

// sample notes where the server and the feed were.
func (m *lagMeter) sample(at time.Time, server, confirmed pglogrepl.LSN) {
	// A failover or a restore can take the server's position back.
	for last := len(m.waiting) - 1; last >= 0 && (m.waiting[last].position >= server || last+1 == maxLagSamples); last-- {
		m.waiting = m.waiting[:last]
	}
	m.waiting = append(m.waiting, lagSample{at, server})
	for len(m.waiting) > 0 && m.waiting[0].position <= confirmed {
		m.caughtUp, m.waiting = m.waiting[0].at, m.waiting[1:]
	}
}

func (m *lagMeter) read() time.Duration { return max(time.Since(m.caughtUp)-m.allowance, 0) }
