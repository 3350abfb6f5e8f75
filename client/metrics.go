package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// RawMetrics returns the gateway's counts of requests, tokens and cost, as it sent them.
func (g *Gateway) RawMetrics(ctx context.Context) (*json.RawMessage, error) {
	return gatewayCall[json.RawMessage](ctx, g, http.MethodGet, "/metrics", nil)
}
