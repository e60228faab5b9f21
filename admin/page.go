package admin

import (
	"crypto/rand"
	_ "embed"
	"io"
	"net/http"
	"strings"
)

// The page is sent as one document, so that it loads whether or not its address ends in a slash.
var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/text.js
	textScript string
	//go:embed page/api.js
	apiScript string
	//go:embed page/charts.js
	chartsScript string
	//go:embed page/overview.js
	overviewScript string
	//go:embed page/controls.js
	controlsScript string
	//go:embed page/caches.js
	cachesScript string
	//go:embed page/main.js
	mainScript string
)

func servePage(w http.ResponseWriter) {
	nonce := rand.Text()
	script := textScript + apiScript + chartsScript + overviewScript + controlsScript + cachesScript + mainScript
	page := strings.NewReplacer("{{nonce}}", nonce, "/*{{style}}*/", pageStyle, "/*{{script}}*/", script).Replace(pageHTML)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'nonce-"+nonce+"'; style-src 'nonce-"+nonce+"'; "+
		"connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	_, _ = io.WriteString(w, page) // fails only if the client has gone
}
