package pgfeed

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// checksPerDiagnosis is how many checks pass between looks at the server's settings.
const checksPerDiagnosis = 5

// inspectedTable is what the reader knows of one of Config.Tables.
type inspectedTable struct {
	// cleared is a fingerprint that the table had before its caches were last cleared, or one with the same rows. It is nil if none is known.
	cleared    *fingerprint
	definition *definition // nil before the first inspection
	// awaitsWriters is set while the caches have to be cleared once more: see writers.go.
	awaitsWriters bool
	// inStep is set once an inspection has ended, and has found that all the table's changes are in the stream.
	inStep bool
}

// inspect clears the caches whose tables may have changed without a message, and those that the last reader had no rule for.
func (s *stream) inspect(ctx context.Context, fingerprints []fingerprint) error {
	var (
		causes      = make([]string, len(s.tables))
		republished []uint32
		redefined   bool
	)
	for i, table := range s.cfg.Tables {
		t, now := &s.tables[i], fingerprints[i]
		switch {
		case t.cleared == nil:
			causes[i] = cmp.Or(s.handover.Cause, causeNewRule)
		case !now.sameRows(*t.cleared, s.checks > 0):
			causes[i] = causeRedefined
		}
		// The definition is read after the fingerprint, so that a migration between the two shows at the next check.
		if causes[i] != "" || t.definition == nil {
			d, err := s.readDefinition(ctx, table)
			if err != nil {
				return err
			}
			t.definition, redefined = &d, true
		}
		if t.cleared == nil || now.Sent != t.cleared.Sent {
			republished = append(republished, t.definition.oids()...)
		}
	}
	if err := s.updateWriters(ctx, republished); err != nil {
		return err
	}
	s.addClears(causes)
	if redefined {
		s.decoder.redefine(s.definitions())
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	for i := range s.tables {
		t := &s.tables[i]
		t.cleared, t.inStep = &fingerprints[i], t.definition.fault == nil && !t.awaitsWriters
	}
	s.handover.recordTables(s.routes, s.tables)
	if redefined || s.checks%checksPerDiagnosis == 0 {
		return s.diagnoseSetup(ctx)
	}
	return nil
}

// addClears adds to the batch the clears that the tables and the rules need. A table's cause is "" if its fingerprint gives none.
func (s *stream) addClears(causes []string) {
	for i := range s.tables {
		t := &s.tables[i]
		waited, oids := t.awaitsWriters, t.definition.oids()
		t.awaitsWriters = slices.ContainsFunc(s.writers, func(w writer) bool { return slices.Contains(oids, w.Relation) })
		if waited && !t.awaitsWriters {
			causes[i] = cmp.Or(causes[i], causeWriterEnded)
		}
	}
	for _, r := range s.routes {
		if causes[r.table] != "" || s.handover.lacks(r) {
			s.batch.addRuleClear(r.table, r.rule, cmp.Or(causes[r.table], causeNewRule))
		}
	}
}

func (s *stream) definitions() []definition {
	definitions := make([]definition, len(s.tables))
	for i, t := range s.tables {
		definitions[i] = *t.definition
	}
	return definitions
}

// diagnoseSetup fails only if the slot cannot be read. Other faults are noted and do not stop the stream: the caches
// still need its changes, and a slot that is not read keeps WAL on the disk.
func (s *stream) diagnoseSetup(ctx context.Context) error {
	if err := cmp.Or(s.checkPublication(ctx), s.forgetDropped(ctx, s.decoder)); err != nil {
		return err
	}
	s.setupFault = errors.Join(s.checkWALLimit(ctx), s.checkStandbyNames(ctx), s.diagnose(ctx, s.definitions()))
	return nil
}
