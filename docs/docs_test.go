// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	sample = regexp.MustCompile("(?s)```go\n(.*?)```")
	link   = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
)

// files returns the text of the project's files that have the extension, by path.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("%d %s files, error %v", len(texts), extension, err)
	}
	return texts
}

func squeeze(line string) string { return strings.Join(strings.Fields(line), " ") }

func TestEverySampleLineIsCompiled(t *testing.T) {
	compiled := map[string]bool{}
	for _, code := range files(t, ".go") {
		for line := range strings.Lines(code) {
			compiled[squeeze(line)] = true
		}
	}
	for page, text := range files(t, ".md") {
		for _, match := range sample.FindAllStringSubmatch(text, -1) {
			for line := range strings.Lines(match[1]) {
				if !compiled[squeeze(line)] {
					t.Errorf("%s: no Go file has the line %q", page, squeeze(line))
				}
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for page, text := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
