// Command hitchart draws the time of a hit against the cache's size, for tiercache and its peers.
// It reads the output of bench/peers/speed, and writes an SVG of the medians.
//
//	go run ./bench/hitchart < speed.txt > docs/img/hit.svg
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/bench/internal/chart"
)

var result = regexp.MustCompile(`(?m)^BenchmarkL1Hit/key=(\w+)/entries=(\d+)/cache=([\w-]+)/reads=zipf\S*\s+\d+\s+([\d.]+) ns/op`)

type point struct {
	key, cache string
	entries    float64
}

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(in io.Reader, out io.Writer) error {
	text, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	drawing, times, sizes := chart.Chart{Title: "Nanoseconds for a hit, in parallel on Zipf keys"}, map[point][]float64{}, map[float64]bool{}
	for _, match := range result.FindAllStringSubmatch(string(text), -1) {
		entries, _ := strconv.ParseFloat(match[2], 64)
		ns, err := strconv.ParseFloat(match[4], 64)
		if err != nil {
			return fmt.Errorf("%s: %w", match[0], err)
		}
		at := point{match[1], match[3], entries}
		times[at], sizes[entries] = append(times[at], ns), true
		if !slices.Contains(drawing.Series, at.cache) {
			drawing.Series = append(drawing.Series, at.cache)
		}
	}
	if len(times) == 0 {
		return errors.New("standard input has no result of BenchmarkL1Hit")
	}
	drawing.Sizes = slices.Sorted(maps.Keys(sizes))
	for _, key := range []string{"int", "string"} {
		panel := chart.Panel{Label: key + " keys"}
		for series, cache := range drawing.Series {
			for _, entries := range drawing.Sizes {
				if ns := slices.Sorted(slices.Values(times[point{key, cache, entries}])); len(ns) > 0 {
					panel.Add(series, entries, ns[len(ns)/2])
				}
			}
		}
		drawing.Panels = append(drawing.Panels, panel)
	}
	_, err = out.Write(drawing.SVG())
	return err
}
