package admin

import (
	"crypto/rand"
	"embed"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
)

//go:embed page
var pageFiles embed.FS

// The page is sent as one document, so that it loads whether or not its address ends in a slash.
// An HTML file includes others by name. style.css comes first, so that the others
// can overrule it, and main.js last, since it starts the page.
var pageHTML = sync.OnceValue(func() string {
	var styles, scripts strings.Builder
	files, _ := pageFiles.ReadDir("page") // they are compiled in
	for _, file := range files {
		switch name := file.Name(); {
		case path.Ext(name) == ".css" && name != "style.css":
			styles.WriteString(pageFile(name))
		case path.Ext(name) == ".js" && name != "main.js":
			scripts.WriteString(pageFile(name))
		}
	}
	return strings.NewReplacer(
		"/*{{style}}*/", pageFile("style.css")+styles.String(),
		"/*{{script}}*/", scripts.String()+pageFile("main.js"),
	).Replace(withIncludes("index.html"))
})

var include = regexp.MustCompile(`<!--\{\{.*?\}\}-->`)

func withIncludes(name string) string {
	return include.ReplaceAllStringFunc(pageFile(name), func(mark string) string { return withIncludes(strings.Trim(mark, "<!-{}>")) })
}

func pageFile(name string) string {
	text, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		panic(err) // the files are compiled in
	}
	return string(text)
}

func servePage(w http.ResponseWriter) {
	nonce := rand.Text()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'nonce-"+nonce+"'; style-src 'nonce-"+nonce+"'; "+
		"connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	_, _ = io.WriteString(w, strings.ReplaceAll(pageHTML(), "{{nonce}}", nonce)) // fails only if the client has gone
}
