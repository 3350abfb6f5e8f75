package node

import (
	"github.com/toolserver/toolserver/node/bridge"
	"github.com/toolserver/toolserver/node/calls"
	"github.com/toolserver/toolserver/node/files"
	"github.com/toolserver/toolserver/node/notebook"
	"github.com/toolserver/toolserver/node/pytools"
	"github.com/toolserver/toolserver/node/retrieval"
	"github.com/toolserver/toolserver/node/shell"
	"github.com/toolserver/toolserver/node/terminal"
	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/node/toolbox"
	"github.com/toolserver/toolserver/node/web"
)

// families lists what a node serves. Each has any of these methods:
//
//	Tools() []*tool.Tool
//	Routes(*http.ServeMux)
//	Warm(context.Context)   makes the first call fast, for the warm pool
//	Busy() bool             keeps the session from idling out
//	Close() error
func families(host tool.Host, running *calls.Calls) []any {
	return []any{
		running,
		shell.New(host),
		notebook.New(host),
		files.New(host),
		web.New(host),
		toolbox.New(host),
		terminal.New(host),
		retrieval.New(host),
		bridge.New(host, running),
		// Last, so that no registered tool takes a built-in name.
		pytools.New(host),
	}
}
