package wire

import "time"

// A weight is a multiple of the equal share, which is the fleet's rate divided
// by its size. An instance that takes no part in lending has the weight 1.
const (
	// LoanLife is how long a weight above the fallback may be used, from when it was asked for.
	LoanLife = time.Second
	// CutLife is how long a weight below the fallback must be kept to, from when it was
	// granted. Redis lends what the instance has given up, and this outlasts the last such loan.
	CutLife = 2500 * time.Millisecond
)

// ShareReport is what an instance tells Redis about its part of the budget.
type ShareReport struct {
	// Serial grows with each report.
	Serial uint64
	// Held is the most weight that the instance uses from now on, and Wanted what it would like.
	Held, Wanted float64
	// Instances is what it divides the rate by.
	Instances int
	// Last is the last grant that it has received.
	Last ShareGrant
}

// ShareGrant is Redis's answer to a [ShareReport].
type ShareGrant struct {
	// Serial is the report's, and At is Redis's clock in Unix milliseconds.
	Serial, At uint64
	Weight     float64
	// Fallback is the weight once this one has lapsed. It is 1, or less if a silent instance holds more than 1.
	Fallback float64
	// Reach is about the weight that the instance would get if it wanted more.
	Reach float64
}
