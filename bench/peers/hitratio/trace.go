package main

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
)

const maxReads = 100_000_000

func readTrace(path string) ([]uint64, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	trace, err := parseTrace(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

// parseTrace expands lines of "first-block count ignored ignored" into one block a read.
func parseTrace(text io.Reader) (trace []uint64, err error) {
	lines := bufio.NewScanner(text)
	for line := 1; lines.Scan(); line++ {
		var first, count uint64
		if _, err := fmt.Sscan(lines.Text(), &first, &count); err != nil {
			return nil, fmt.Errorf("line %d does not start with a block and a count: %w", line, err)
		}
		if count > maxReads-uint64(len(trace)) {
			return nil, fmt.Errorf("line %d takes the trace past %d reads", line, maxReads)
		}
		for i := range count {
			trace = append(trace, first+i)
		}
	}
	if lines.Err() == nil && len(trace) == 0 {
		return nil, errors.New("the trace has no reads")
	}
	return trace, lines.Err()
}
