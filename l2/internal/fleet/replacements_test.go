package fleet

import (
	"maps"
	"testing"
	"time"
)

func TestWhoReplacesWhom(t *testing.T) {
	// life is when an instance started and was last heard. One without an end is running.
	type life struct {
		from, to int
		end      fate
	}
	type lives = map[string]life
	type pairs = map[string]string
	for name, tc := range map[string]struct {
		lives lives
		want  pairs
	}{
		"an older instance replaces nobody": {lives{"a/1": {0, 50, silent}, "b/1": {from: 49}}, nil},
		"on the same host":                  {lives{"a/1": {0, 50, silent}, "a/2": {from: 51}}, pairs{"a/1": "a/2"}},
		"on another host":                   {lives{"a/1": {0, 50, silent}, "b/1": {from: 51}}, pairs{"a/1": "b/1"}},
		"one newcomer replaces one":         {lives{"a/1": {0, 50, silent}, "b/1": {0, 51, silent}, "c/1": {from: 60}}, pairs{"b/1": "c/1"}},
		"its own host comes first":          {lives{"a/1": {0, 50, silent}, "b/1": {0, 51, silent}, "a/2": {from: 60}}, pairs{"a/1": "a/2"}},
		"a later death changes nothing":     {lives{"a/1": {0, 50, silent}, "c/1": {from: 60}, "b/1": {0, 70, silent}}, pairs{"a/1": "c/1"}},
		"a crash loop": {
			lives{"a/1": {0, 50, silent}, "b/1": {51, 52, silent}, "c/1": {53, 54, silent}, "d/1": {from: 55}},
			pairs{"a/1": "b/1", "b/1": "c/1", "c/1": "d/1"},
		},
		"the dismissed keep their replacement": {lives{"a/1": {0, 50, silent}, "b/1": {0, 55, dismissed}, "c/1": {from: 60}}, pairs{"b/1": "c/1"}},
		"another's restart":                    {lives{"a/1": {0, 50, silent}, "b/1": {0, 60, closed}, "b/2": {from: 61}}, nil},
		"another's rolling deploy":             {lives{"a/1": {0, 50, silent}, "c/1": {from: 60}, "b/1": {0, 90, closed}}, nil},
		"a deploy of all":                      {lives{"a/1": {0, 50, silent}, "b/1": {0, 60, closed}, "c/1": {from: 61}, "d/1": {from: 62}}, pairs{"a/1": "c/1"}},
		"a job that has come and gone":         {lives{"a/1": {0, 50, silent}, "job/1": {60, 70, closed}}, nil},
		"the replacement is restarted":         {lives{"a/1": {0, 50, silent}, "b/1": {60, 70, closed}, "c/1": {from: 71}}, pairs{"a/1": "c/1"}},
		"a later scaling down":                 {lives{"a/1": {0, 50, silent}, "c/1": {from: 60}, "b/1": {0, 200, closed}}, pairs{"a/1": "c/1"}},
		"an earlier scaling down":              {lives{"b/1": {0, 40, closed}, "a/1": {0, 50, silent}, "c/1": {from: 60}}, pairs{"a/1": "c/1"}},
	} {
		gone, started := departures{}, map[string]time.Time{}
		for instance, l := range tc.lives {
			if l.to > 0 {
				gone[instance] = departure{l.end, second(l.to), second(l.from)}
			}
			if l.end != closed {
				started[instance] = second(l.from)
			}
		}
		if got := replacements(gone, started); !maps.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}
