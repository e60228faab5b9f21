// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	sample  = regexp.MustCompile("(?s)```go\n(.*?)```")
	fenced  = regexp.MustCompile("(?s)```.*?```")
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchor matches what GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	pagePath    = regexp.MustCompile(`docs/[\w/-]+\.md`)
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

func anchors(page string) (found []string) {
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		found = append(found, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}

func TestPagesThatTheSourceNamesExist(t *testing.T) {
	for _, extension := range []string{".go", ".lua", ".yml", ".js", ".html"} {
		for file, text := range files(t, extension) {
			for _, page := range pagePath.FindAllString(text, -1) {
				if _, err := os.Stat(filepath.Join("..", page)); err != nil {
					t.Errorf("%s: %v", file, err)
				}
			}
		}
	}
}
