package degrade

// Cause is the kind of trouble that has raised the automatic level. At the normal level it is empty.
type Cause string

// The level's reason says the same in words, with figures.
const (
	// CauseFailures means that too many loads fail or time out.
	CauseFailures Cause = "failures"
	// CauseOverload means that more loads are wanted than the rate, the slots or the database allow.
	CauseOverload Cause = "overload"
	// CauseRedis means that Redis is out of use, and that nothing is wrong with the database.
	CauseRedis Cause = "redis"
)
