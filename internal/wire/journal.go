package wire

import "context"

// JournalStore keeps the fleet's journal. Package internal/journal says what is in it.
type JournalStore interface {
	// StoreJournal adds records, or replaces those with the same ids. It then keeps the newest of each class, by the limits.
	StoreJournal(ctx context.Context, records []JournalRecord, limits map[byte]int) error
	// ReadJournal returns the records' texts, in no order.
	ReadJournal(context.Context) ([]string, error)
}

// JournalRecord is an entry of the journal as Redis stores it.
type JournalRecord struct {
	// ID starts with a letter for its class, and then has its time in 16 digits.
	ID, Text string
	// Provisional is set if a later record with this id will replace it. If it arrives after that one, it is ignored.
	Provisional bool
}
