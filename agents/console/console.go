// Package console is the web page of the agents.
package console

import (
	"embed"
	"net/http"
)

//go:embed index.html
var files embed.FS

// Handler serves the page at / and its files under /console/.
func Handler() http.Handler {
	server := http.FileServerFS(files)
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", server)
	mux.Handle("GET /console/", http.StripPrefix("/console", server))
	return mux
}
