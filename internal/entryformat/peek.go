package entryformat

// PeekSize is how much of an entry's start [HasValue] needs.
const PeekSize = headSize + bodyStartSize

// HasValue reports whether an entry that starts so holds a value, and is no tombstone, bare lease or not-found.
func HasValue(start string) bool {
	return len(start) >= PeekSize && start[:len(Magic)] == Magic && start[PeekSize-1]&flagNotFound == 0
}
