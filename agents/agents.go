// Package agents runs the loop between a model and a sandbox's tools, keeps the
// conversations, and serves them over HTTP and WebSocket, with the console.
package agents

import (
	"context"

	"github.com/toolserver/toolserver/agents/console"
	"github.com/toolserver/toolserver/internal/serve"
)

// Run serves the agents until ctx ends.
func Run(ctx context.Context, settings Settings, dataDir string) error {
	listeners, err := serve.Listen(ctx, settings.Settings, settings.Ports)
	if err != nil {
		return err
	}
	return listeners.Serve(ctx, "agents", console.Handler())
}
