package record

import (
	"fmt"
	"strconv"
)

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

// ParseMark undoes [Mark.String]. Any other text gives the zero Mark.
func ParseMark(digits string) Mark {
	if len(digits) != 21 {
		return Mark{}
	}
	biased, err := strconv.ParseUint(digits[:20], 10, 64)
	if err != nil {
		return Mark{}
	}
	return Mark{version: int64(biased ^ 1<<63), present: true, deleted: digits[20] == '1'}
}
