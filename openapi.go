// Package toolserver holds the description of ToolServer's APIs. To use them from Go, see
// package client.
package toolserver

import (
	_ "embed"
	"io"
	"net/http"
)

//go:embed openapi.yaml
var description string

// ServeOpenAPI answers with the OpenAPI description of all three services.
func ServeOpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(w, description)
}
