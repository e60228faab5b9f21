// Command hitratio replays an access trace through tiercache's L1, bare
// Ristretto and Otter at equal numbers of entries, and prints their hit ratios.
//
//	go run ./hitratio -trace oltp.gz
//	go run ./hitratio -synthetic phases
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

// defaultShares of a trace's distinct blocks are the capacities tried without -entries.
var defaultShares = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25}

func main() {
	path := flag.String("trace", "", "a gzipped trace in ARC format")
	synthetic := flag.String("synthetic", "", "in place of -trace, a made-up one: "+strings.Join(workloadNames(), ", "))
	entries := flag.String("entries", "", "capacities, with commas between (default: 0.5% to 25% of the trace's distinct blocks)")
	flag.Parse()
	if err := run(os.Stdout, *path, *synthetic, *entries); err != nil {
		fmt.Fprintln(os.Stderr, "hitratio:", err)
		os.Exit(1)
	}
}

func chooseTrace(path, synthetic string) ([]uint64, error) {
	switch {
	case (path == "") == (synthetic == ""):
		return nil, errors.New("give one of the flags -trace and -synthetic")
	case path != "":
		return readTrace(path)
	}
	return synthesize(synthetic)
}

func run(out io.Writer, path, synthetic, entries string) error {
	trace, err := chooseTrace(path, synthetic)
	if err != nil {
		return err
	}
	distinct := len(slices.Compact(slices.Sorted(slices.Values(trace))))
	capacities, err := chooseCapacities(entries, distinct)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d reads of %d blocks\n\n", len(trace), distinct)
	fmt.Fprintln(out, "| entries | tiercache | Ristretto |  Otter | against Otter |")
	fmt.Fprintln(out, "|--------:|----------:|----------:|-------:|--------------:|")
	for _, capacity := range capacities {
		ours, errOurs := hitRatio(trace, capacity, missesOfTiercache)
		ristretto, errRistretto := hitRatio(trace, capacity, missesOfRistretto)
		otter, errOtter := hitRatio(trace, capacity, missesOfOtter)
		if err := errors.Join(errOurs, errRistretto, errOtter); err != nil {
			return err
		}
		fmt.Fprintf(out, "| %7d | %8.2f%% | %8.2f%% | %5.2f%% | %+13.2f |\n", capacity, ours, ristretto, otter, ours-otter)
	}
	return nil
}

func chooseCapacities(list string, distinct int) (capacities []int, err error) {
	if list == "" {
		for _, share := range defaultShares {
			capacities = append(capacities, roundToOneDigit(int(share*float64(distinct))))
		}
		return slices.Compact(capacities), nil
	}
	for field := range strings.SplitSeq(list, ",") {
		capacity, err := strconv.Atoi(field)
		if err != nil || capacity < 1 || capacity > maxReads {
			return nil, fmt.Errorf("flag -entries has %q; want a number from 1 to %d", field, maxReads)
		}
		capacities = append(capacities, capacity)
	}
	return capacities, nil
}

func roundToOneDigit(n int) int {
	unit := 1
	for n >= 10*unit {
		unit *= 10
	}
	return max((n+unit/2)/unit*unit, 1)
}
