package pgfeed

import (
	"time"

	"github.com/jackc/pglogrepl"
)

const maxLagSamples = 4096

// lagMeter measures the feed's lag as a time, by noting when the server reached each sampled WAL position and waiting
// for the feed to pass it. It needs no message from the stream and no other machine's clock, so it works on every
// instance, also while none is active.
type lagMeter struct {
	allowance time.Duration // subtracted from the lag, since even a healthy feed is a sample behind
	caughtUp  time.Time     // every commit before this time has been invalidated
	waiting   []lagSample   // the samples that the feed has not passed, oldest first
}

type lagSample struct {
	at       time.Time
	position pglogrepl.LSN
}

// sample notes where the server and the feed were.
func (m *lagMeter) sample(at time.Time, server, confirmed pglogrepl.LSN) {
	// Keep the positions ascending, although a failover or a restore can take the server's back. If the list is full,
	// the new sample replaces the newest.
	for last := len(m.waiting) - 1; last >= 0 && (m.waiting[last].position >= server || last+1 == maxLagSamples); last-- {
		m.waiting = m.waiting[:last]
	}
	m.waiting = append(m.waiting, lagSample{at, server})
	for len(m.waiting) > 0 && m.waiting[0].position <= confirmed {
		m.caughtUp, m.waiting = m.waiting[0].at, m.waiting[1:]
	}
}

func (m *lagMeter) read() time.Duration { return max(time.Since(m.caughtUp)-m.allowance, 0) }
