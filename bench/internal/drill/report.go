package drill

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

// printTable prints, in Markdown, what happened during each fault.
func printTable(out io.Writer, results []result) {
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "| scenario\t| cache\t| answered\t| p50\t| p99\t| slowest\t| db calls/s\t| level\t| machine p99\t| promises\t|")
	fmt.Fprintln(table, "| ---\t| ---\t| ---:\t| ---:\t| ---:\t| ---:\t| ---:\t| ---\t| ---:\t| ---\t|")
	for _, r := range results {
		t, level, promises := r.inFault, "-", "kept"
		if r.hasLevels {
			level = t.level.String()
		}
		if !allOK(r.promises()) {
			promises = r.wordForBroken()
		}
		// Rounded down, so that 100.00% means every read.
		answered := math.Floor(100*t.percentAnswered()) / 100
		fmt.Fprintf(table, "| %s\t| %s\t| %.2f%%\t| %s\t| %s\t| %s\t| %.0f\t| %s\t| %s\t| %s\t|\n",
			r.scenario.name, r.contender.Name, answered,
			millis(t.latency.percentile(50)), millis(t.latency.percentile(99)), millis(t.latency.percentile(100)),
			float64(t.calls)/r.plan.timeInFault().Seconds(), level, millis(r.lateness.percentile(99)), promises)
	}
}

// printFindings prints the targets, the broken promises, and the kept ones that only one scenario checks.
func printFindings(out io.Writer, results []result) {
	lines := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer lines.Flush()
	for _, r := range results {
		show := func(findings []finding, ok bool, word string) {
			for _, f := range findings {
				if f.ok == ok {
					fmt.Fprintf(lines, "%s\t%s\t%s\t%s\n", word, r.scenario.name, r.contender.Name, f.text)
				}
			}
		}
		show(r.promises(), false, r.wordForBroken())
		show(r.ownPromises(), true, "kept")
		show(r.targets(), true, "met")
		show(r.targets(), false, "missed")
	}
}

// wordForBroken returns the label for a failed check. Other libraries never made tiercache's promises, so theirs is
// "not made".
func (r result) wordForBroken() string {
	if r.contender.Bound {
		return "BROKEN"
	}
	return "not made"
}

func (r result) passes(strict bool) bool {
	return !r.contender.Bound || allOK(r.promises()) && (!strict || allOK(r.targets()))
}

func allOK(findings []finding) bool {
	return !slices.ContainsFunc(findings, func(f finding) bool { return !f.ok })
}

func millis(d time.Duration) string { return fmt.Sprintf("%.1f ms", 1000*d.Seconds()) }
