package pgfeed

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// Why caches are cleared.
const (
	causeNewSlot     = "the slot is new, so earlier changes are unknown"
	causeNoHandover  = "Redis does not say how far the slot's last reader got"
	causeSkipped     = "the slot is further than Redis says that it was read: Redis has lost writes, or the slot was moved"
	causeOtherServer = "the server is another one"
	causeFailover    = "the server has a new timeline, as after a failover or a recovery from a backup"
	causeCrash       = "the server has crashed or was restored, or its statistics were reset"
	causeWentBack    = "the server has gone back in time"
	causeNewRule     = "the slot's last reader is not known to have had this rule"
	causeRedefined   = "the table was truncated, or the catalog shows a change that is not known to be harmless, as after a migration"
	causeWriterEnded = "a transaction has ended that wrote before the feed could follow the table"
	causeUnmapped    = "a row could not be mapped to keys or tags"
)

// status keeps a feed's statistics and logs its changes of state. Only the feed's goroutine changes it.
type status struct {
	logger                          *slog.Logger
	faultLog, unmappedLog, clearLog rate.Sometimes

	mu    sync.Mutex // guards stats
	stats feedstats.Snapshot
}

func newStatus(group, slot string, logger *slog.Logger) *status {
	s := &status{logger: logger.With("slot", slot), stats: feedstats.Snapshot{Group: group, Slot: slot}}
	s.faultLog.Interval, s.unmappedLog.Interval, s.clearLog.Interval = time.Minute, time.Minute, time.Minute
	return s
}

func (s *status) snapshot() feedstats.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

func (s *status) fault() string { return s.snapshot().Fault }

func (s *status) change(edit func(*feedstats.Snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.stats)
}

func (s *status) setActive(active bool) {
	s.change(func(stats *feedstats.Snapshot) { stats.Active = active })
	if active {
		s.logger.Info("This instance reads the feed")
	}
}

// setFault records the current fault, or with nil that there is none, and logs a change.
func (s *status) setFault(err error) {
	was, fault := s.fault(), ""
	if err != nil {
		fault = err.Error()
	}
	s.change(func(stats *feedstats.Snapshot) { stats.Fault = fault })
	switch {
	case fault == was:
	case err == nil:
		s.logger.Info("The feed's fault has ended")
	case was == "" || errors.Is(err, ErrSetup):
		s.logger.Error("The feed has a fault", "error", err)
	default: // the text of a network error can differ at each try
		s.faultLog.Do(func() { s.logger.Error("The feed still has a fault", "error", err) })
	}
}

func (s *status) setHeldWAL(bytes int64) {
	s.change(func(stats *feedstats.Snapshot) { stats.HeldWAL = bytes })
}

func (s *status) countRow(table string, failure error) {
	s.change(func(stats *feedstats.Snapshot) {
		stats.Rows++
		if failure != nil {
			stats.Unmapped++
		}
	})
	if failure != nil {
		s.logUnmapped(table, failure)
	}
}

func (s *status) logUnmapped(table string, failure error) {
	s.unmappedLog.Do(func() {
		s.logger.Error("A row could not be mapped to keys or tags, so its caches are cleared", "table", table, "error", failure)
	})
}

func (s *status) countClear(table, cache, cause string) {
	s.change(func(stats *feedstats.Snapshot) { stats.Clears++ })
	log := func() { s.logger.Warn("The feed cleared a cache", "cache", cache, "table", table, "cause", cause) }
	if cause == causeUnmapped { // a broken rule can fail in every batch
		s.clearLog.Do(log)
	} else {
		log()
	}
}
