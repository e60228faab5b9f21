package entryformat

import (
	"fmt"
	"strconv"
)

// Version orders the writes of one key. The zero Version belongs to a write that has
// none, and is neither older nor newer than any other.
type Version struct {
	number           int64
	present, deleted bool
}

// Written is the version of a row.
func Written(number int64) Version { return Version{number: number, present: true} }

// Deleted is the version of a deletion, which outranks the row with the same number.
func Deleted(number int64) Version { return Version{number: number, present: true, deleted: true} }

// Below reports whether v is older than other.
func (v Version) Below(other Version) bool {
	if !v.present || !other.present {
		return false
	}
	return v.number < other.number || v.number == other.number && other.deleted && !v.deleted
}

// Max returns the newer of the two, or the one that has a version.
func (v Version) Max(other Version) Version {
	if !v.present || v.Below(other) {
		return other
	}
	return v
}

// String gives 21 decimal digits that sort as the versions do, or nothing for the
// zero Version. Scripts compare them in halves: a Lua number cannot hold an int64.
func (v Version) String() string {
	if !v.present {
		return ""
	}
	flag := 0
	if v.deleted {
		flag = 1
	}
	return fmt.Sprintf("%020d%d", uint64(v.number)^1<<63, flag)
}

// ParseVersion undoes [Version.String]. Any other text gives the zero Version.
func ParseVersion(digits string) Version {
	if len(digits) != 21 {
		return Version{}
	}
	biased, err := strconv.ParseUint(digits[:20], 10, 64)
	if err != nil {
		return Version{}
	}
	return Version{number: int64(biased ^ 1<<63), present: true, deleted: digits[20] == '1'}
}
