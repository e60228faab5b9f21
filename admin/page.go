package admin

import (
	"crypto/rand"
	"embed"
	"io"
	"net/http"
	"strings"
	"sync"
)

//go:embed page
var pageFiles embed.FS

// The page is sent as one document, so that it loads whether or not its address ends in a slash.
var pageHTML = sync.OnceValue(func() string {
	return strings.NewReplacer(
		"/*{{style}}*/", joinFiles("style.css"),
		"/*{{script}}*/", joinFiles("dom.js", "text.js", "plain.js", "api.js", "charts.js", "headline.js", "fleet.js", "overview.js",
			"feeds.js", "refusals.js", "changes.js", "switches.js", "caches.js", "notes.js", "keys.js", "warmup.js", "main.js"),
	).Replace(joinFiles("index.html"))
})

func joinFiles(names ...string) string {
	var joined strings.Builder
	for _, name := range names {
		text, err := pageFiles.ReadFile("page/" + name)
		if err != nil {
			panic(err) // the files are compiled in
		}
		joined.Write(text)
	}
	return joined.String()
}

func servePage(w http.ResponseWriter) {
	nonce := rand.Text()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'nonce-"+nonce+"'; style-src 'nonce-"+nonce+"'; "+
		"connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	_, _ = io.WriteString(w, strings.ReplaceAll(pageHTML(), "{{nonce}}", nonce)) // fails only if the client has gone
}
