package pgfeed

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// Why caches are cleared.
const (
	causeNewSlot   = "the slot is new, so earlier changes are unknown"
	causeNewRule   = "the slot's last reader is not known to have had this rule"
	causeTruncate  = "TRUNCATE"
	causeUnmapped  = "a rule failed on a row"
	causeRedefined = "the table was replaced or rewritten, or its partitions or its publication changed"
)

// status keeps a feed's statistics and logs its changes of state. Only the feed's goroutine changes it.
type status struct {
	logger                          *slog.Logger
	faultLog, unmappedLog, clearLog rate.Sometimes

	mu    sync.Mutex // guards what follows
	stats feedstats.Snapshot
	lag   lagMeter
}

func newStatus(group string, cfg Config, logger *slog.Logger) *status {
	s := &status{
		logger: logger.With("slot", cfg.Slot), stats: feedstats.Snapshot{Group: group, Slot: cfg.Slot},
		lag: lagMeter{caughtUp: time.Now(), allowance: 2 * cfg.CheckInterval},
	}
	s.faultLog.Interval, s.unmappedLog.Interval, s.clearLog.Interval = time.Minute, time.Minute, time.Minute
	return s
}

func (s *status) snapshot() feedstats.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Lag = s.lag.read()
	return stats
}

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
	was, fault := s.snapshot().Fault, ""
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

func (s *status) sampled(at time.Time, slot slotState, invalidated pglogrepl.LSN) {
	s.change(func(stats *feedstats.Snapshot) {
		stats.HeldWAL = slot.heldWAL
		s.lag.sample(at, slot.serverPosition, invalidated)
	})
}

func (s *status) countRow(table string, failure error) {
	s.change(func(stats *feedstats.Snapshot) {
		stats.Rows++
		if failure != nil {
			stats.Unmapped++
		}
	})
	if failure != nil {
		s.unmappedLog.Do(func() {
			s.logger.Error("A rule failed on a row, so its caches are cleared", "table", table, "error", failure)
		})
	}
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
