package wire

import "context"

// JournalStore keeps the parts of the fleet's journal. Package internal/journal says what is in them.
type JournalStore interface {
	// StoreJournal adds records to a part, or replaces those with the same ids. It then keeps the newest, up to the limit.
	StoreJournal(ctx context.Context, part string, limit int, records []JournalRecord) error
	// ReadJournal returns the texts of the parts' records, in no order.
	ReadJournal(ctx context.Context, parts ...string) ([]string, error)
}

// JournalRecord is an entry of the journal as Redis stores it.
type JournalRecord struct {
	// ID starts with the record's time in 16 digits.
	ID, Text string
	// Provisional is set if a later record with this id will replace it. If it arrives after that one, it is ignored.
	Provisional bool
}
