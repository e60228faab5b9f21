package record

import "fmt"

// Mark orders the writes of one key. The zero Mark belongs to a write without
// a version, and is neither older nor newer than any other.
type Mark struct {
	version          int64
	present, deleted bool
}

// Written is the mark of a row at the given version.
func Written(version int64) Mark { return Mark{version: version, present: true} }

// Deleted is the mark of a deletion, which outranks the row at the same version.
func Deleted(version int64) Mark { return Mark{version: version, present: true, deleted: true} }

// Below reports whether m is older than other.
func (m Mark) Below(other Mark) bool {
	if !m.present || !other.present {
		return false
	}
	return m.version < other.version || m.version == other.version && other.deleted && !m.deleted
}

// Max returns the newer of the two, or the one that has a version.
func (m Mark) Max(other Mark) Mark {
	if !m.present || m.Below(other) {
		return other
	}
	return m
}

// String gives 21 decimal digits that sort as the marks do, or nothing for the
// zero Mark. Scripts compare them in halves: a Lua number cannot hold an int64.
func (m Mark) String() string {
	if !m.present {
		return ""
	}
	flag := 0
	if m.deleted {
		flag = 1
	}
	return fmt.Sprintf("%020d%d", uint64(m.version)^1<<63, flag)
}
