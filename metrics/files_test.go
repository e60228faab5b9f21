package metrics_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
)

var (
	selector = regexp.MustCompile(`(tiercache_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=|!=|=~)"([^"]*)"`)
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func findAll(t *testing.T, pattern *regexp.Regexp, text string) [][]string {
	t.Helper()
	found := pattern.FindAllStringSubmatch(text, -1)
	if found == nil {
		t.Fatalf("nothing matches %v", pattern)
	}
	return found
}

func TestEveryMetricAndLabelThatIsNamedExists(t *testing.T) {
	if !json.Valid([]byte(readFile(t, "dashboard.json"))) {
		t.Error("dashboard.json is not JSON")
	}
	scraped := scrape(t, everyMetric(t))
	for _, path := range []string{"alerts.yml", "dashboard.json", "doc.go", "../docs/operating.md", "../docs/runbook.md"} {
		for _, named := range findAll(t, selector, strings.ReplaceAll(readFile(t, path), `\"`, `"`)) {
			name := named[1]
			patterns := []string{`^(# TYPE )?` + name + `[{ ]`}
			for _, label := range matcher.FindAllStringSubmatch(named[2], -1) {
				for value := range strings.SplitSeq(label[2], "|") {
					if strings.HasPrefix(value, "$") {
						value = `\w+` // a variable of the dashboard
					}
					patterns = append(patterns, `^`+name+`.*[{,]`+label[1]+`="`+value+`"`)
				}
			}
			for _, pattern := range patterns {
				if !regexp.MustCompile(`(?m)` + pattern).MatchString(scraped) {
					t.Errorf("%s names %s, but no series matches %s", path, named[0], pattern)
				}
			}
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	comment := readFile(t, "doc.go")
	for _, metric := range findAll(t, regexp.MustCompile(`# TYPE (\w+)`), scrape(t, everyMetric(t))) {
		if !regexp.MustCompile(` ` + metric[1] + `[,: ]`).MatchString(comment) {
			t.Errorf("the package comment in doc.go lacks %s", metric[1])
		}
	}
}

func TestEveryAlertHasARunbookSection(t *testing.T) {
	runbook := readFile(t, "../docs/runbook.md")
	for _, alert := range findAll(t, regexp.MustCompile(`alert: (\w+)`), readFile(t, "alerts.yml")) {
		if !strings.Contains(runbook, "\n### "+alert[1]+"\n") {
			t.Errorf("docs/runbook.md has no section on %s", alert[1])
		}
	}
}
