// Package web is WebEnv: it reads pages, and searches through the manager.
package web

import (
	"context"
	"fmt"
	"net/http"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/protocol"
)

const (
	// maxFetches bounds the pages that are in memory at once.
	maxFetches = 16
	// maxBrowsers is low, since each takes some 200 MB and 100 threads.
	maxBrowsers = 2
)

// Web is the WebEnv of one node.
type Web struct {
	host                       tool.Host
	fetches, parsers, browsers slots
}

// New makes the env.
func New(host tool.Host) *Web {
	return &Web{host: host, fetches: make(slots, maxFetches), parsers: make(slots, 1), browsers: make(slots, maxBrowsers)}
}

// Tools lists the env's tools.
func (w *Web) Tools() []*tool.Tool {
	env := &tool.Env{Name: "WebEnv", Description: "Search the web and read its pages."}
	timeout := w.host.Settings.Web.Timeout.Duration()
	return []*tool.Tool{
		tool.New(tool.Spec{
			Name: "browse_website", Env: env, Category: "web", ReadOnly: true, Timeout: timeout,
			Description: "Open a URL and read the web page as text, followed by its links. Handles HTML, pages that scripts fill in, PDF, JSON and plain text. " +
				"Of a long page, the parts that match goals_to_browse come first. To download a file, use curl in the shell.",
		}, w.browseWebsite),
		tool.New(tool.Spec{
			Name: "search_and_browse", Env: env, Category: "web", ReadOnly: true, Timeout: searchTimeout + timeout,
			Description: "Search the internet with a search engine and read the top results. Gives each result's name, url, snippet and page text. " +
				"Use it to look up news, facts and documentation online when you have no URL.",
		}, w.searchAndBrowse),
	}
}

// slots bounds how many do something at once.
type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s slots) release() { <-s }

func invalidArgument(name, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	return &httpjson.Error{
		Status: http.StatusUnprocessableEntity, Message: name + ": " + message,
		Problems: []protocol.Problem{{Loc: []any{"body", "arguments", name}, Msg: message, Type: "value_error"}},
	}
}
