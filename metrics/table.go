package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/tiered"
)

// family is one metric, and how to read it from a snapshot of type S.
type family[S any] struct {
	name, help string
	label      []string // its own label, if it has one
	read       func(desc *prometheus.Desc, snapshot *S, labels []string) []prometheus.Metric
	desc       *prometheus.Desc
}

// table is the metrics that one kind of snapshot gives.
type table[S any] []family[S]

func newTable[S any](fixed prometheus.Labels, families []family[S], labels ...string) table[S] {
	for i, f := range families {
		families[i].desc = prometheus.NewDesc("tiercache_"+f.name, f.help, slices.Concat(labels, f.label), fixed)
	}
	return families
}

func (t table[S]) describe(out chan<- *prometheus.Desc) {
	for _, f := range t {
		out <- f.desc
	}
}

// collect sends nothing for a part that the group does not have.
func (t table[S]) collect(out chan<- prometheus.Metric, snapshot *S, labels ...string) {
	if snapshot == nil {
		return
	}
	for _, f := range t {
		for _, metric := range f.read(f.desc, snapshot, labels) {
			out <- metric
		}
	}
}

type number interface {
	~int | ~int64 | ~uint64 | ~float64
}

func counter[S any](name, help string, value func(*S) uint64) family[S] {
	return single(prometheus.CounterValue, name, help, value)
}

func gauge[S any, N number](name, help string, value func(*S) N) family[S] {
	return single(prometheus.GaugeValue, name, help, value)
}

func flag[S any](name, help string, on func(*S) bool) family[S] {
	return gauge(name, help, func(s *S) int { return oneIf(on(s)) })
}

func single[S any, N number](kind prometheus.ValueType, name, help string, value func(*S) N) family[S] {
	return family[S]{name: name, help: help, read: func(desc *prometheus.Desc, s *S, labels []string) []prometheus.Metric {
		return []prometheus.Metric{prometheus.MustNewConstMetric(desc, kind, float64(value(s)), labels...)}
	}}
}

// counts has a counter's value for each value of its label.
type counts = map[string]uint64

func counters[S any](name, label, help string, values func(*S) counts) family[S] {
	return split(prometheus.CounterValue, name, label, help, values)
}

// states is a gauge that is 1 for each state that holds, and 0 for the other known ones.
func states[S any](name, label, help string, known []string, holding func(*S) []string) family[S] {
	return split(prometheus.GaugeValue, name, label, help, func(s *S) map[string]int {
		values, on := map[string]int{}, holding(s)
		for _, state := range slices.Concat(known, on) {
			values[state] = oneIf(slices.Contains(on, state))
		}
		return values
	})
}

func split[S any, N number](kind prometheus.ValueType, name, label, help string, values func(*S) map[string]N) family[S] {
	return family[S]{name: name, help: help, label: []string{label}, read: func(desc *prometheus.Desc, s *S, labels []string) (series []prometheus.Metric) {
		for part, value := range values(s) {
			series = append(series, prometheus.MustNewConstMetric(desc, kind, float64(value), append(slices.Clip(labels), part)...))
		}
		return series
	}}
}

func histogram[S any](name, help string, value func(*S) tiered.Histogram) family[S] {
	return family[S]{name: name, help: help, read: func(desc *prometheus.Desc, s *S, labels []string) []prometheus.Metric {
		h := value(s)
		var total uint64
		buckets := make(map[float64]uint64, len(h.Bounds))
		for i, count := range h.Counts {
			if total += count; i < len(h.Bounds) {
				buckets[h.Bounds[i].Seconds()] = total
			}
		}
		return []prometheus.Metric{prometheus.MustNewConstHistogram(desc, total, h.Sum.Seconds(), buckets, labels...)}
	}}
}

func oneIf(on bool) int {
	if on {
		return 1
	}
	return 0
}
