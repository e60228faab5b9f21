package feedlag

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
)

// Report is what is known of one feed.
type Report struct {
	// Made is when an instance that runs the feed last vouched for it.
	Made time.Time
	// Reader is the instance that was reading the feed then, or "".
	Reader string
	Fault  string
	// Caches goes by [Route], so that a report says nothing of a table that its maker does not follow.
	Caches map[string]Heard
}

// Route names the part of a cache's writes that are made to one table.
func Route(cache, table string) string { return cache + " " + table }

func cacheOf(route string) string {
	cache, _, _ := strings.Cut(route, " ")
	return cache
}

// Lags returns the lag of each cache.
func (r Report) Lags() map[string]time.Duration {
	lags := map[string]time.Duration{}
	for route, heard := range r.Caches {
		lags[cacheOf(route)] = max(lags[cacheOf(route)], heard.lag())
	}
	return lags
}

// Heard says that all writes to a cache which were committed before At have been invalidated.
type Heard struct {
	At time.Time
	// Grace is how old At gets in a healthy feed. It is 0 if the feed is known to miss the cache's writes.
	Grace time.Duration
}

func (h Heard) lag() time.Duration {
	if unheard := time.Since(h.At); unheard >= h.Grace {
		return max(unheard, 1)
	}
	return 0
}

// storedReport is a Report in Redis. It has ages in place of times, because the instances' clocks differ.
type storedReport struct {
	Reader string        `json:"reader,omitempty"`
	Fault  string        `json:"fault,omitempty"`
	Heard  []storedHeard `json:"heard"`
}

// storedHeard lists together the caches that are equally far, since each heartbeat of each instance fetches the report.
type storedHeard struct {
	Age    int64    `json:"age_ms"`
	Grace  int64    `json:"grace_ms"`
	Caches []string `json:"caches"`
}

// Encode gives the report's text. Whoever stores that must keep Made beside it.
func (r Report) Encode() string {
	stored := storedReport{Reader: r.Reader, Fault: r.Fault}
	for _, cache := range slices.Sorted(maps.Keys(r.Caches)) {
		age, grace := r.Made.Sub(r.Caches[cache].At).Milliseconds(), r.Caches[cache].Grace.Milliseconds()
		i := slices.IndexFunc(stored.Heard, func(h storedHeard) bool { return h.Age == age && h.Grace == grace })
		if i < 0 {
			i, stored.Heard = len(stored.Heard), append(stored.Heard, storedHeard{Age: age, Grace: grace})
		}
		stored.Heard[i].Caches = append(stored.Heard[i].Caches, cache)
	}
	text, _ := json.Marshal(stored) // strings and numbers always encode
	return string(text)
}

// Decode undoes [Report.Encode].
func Decode(text string, made time.Time) (Report, error) {
	var stored storedReport
	err := json.Unmarshal([]byte(text), &stored)
	r := Report{Made: made, Reader: stored.Reader, Fault: stored.Fault, Caches: map[string]Heard{}}
	for _, h := range stored.Heard {
		// A report cannot vouch for writes that came after it.
		at := made.Add(-max(time.Duration(h.Age)*time.Millisecond, 0))
		for _, cache := range h.Caches {
			r.Caches[cache] = Heard{at, time.Duration(h.Grace) * time.Millisecond}
		}
	}
	return r, err
}
