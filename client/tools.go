package client

import (
	"context"
	"net/http"

	"github.com/toolserver/toolserver/protocol"
)

// Tools lists the built-in tools, and needs no session.
func (c *Client) Tools(ctx context.Context) ([]protocol.BridgeTool, error) {
	list, err := exchange[protocol.BridgeTools](ctx, c, http.MethodGet, "/tools", nil)
	return list.Tools, err
}

// Tools lists the session's tools, registered ones too.
func (s *Session) Tools(ctx context.Context) (protocol.AvailableTools, error) {
	return exchange[protocol.AvailableTools](ctx, s.client, http.MethodPost, s.path("/get_available_tools"), nil)
}

// Retrieve finds the tools that best fit a question, hidden catalogues included.
func (s *Session) Retrieve(ctx context.Context, question string, topK int) ([]protocol.ToolSchema, error) {
	found, err := exchange[protocol.RetrievedTools](ctx, s.client, http.MethodPost, s.path("/retrieving_tools"),
		map[string]any{"question": question, "top_k": topK})
	return found.ToolsJSON, err
}

// Register adds a tool written in Python.
func (s *Session) Register(ctx context.Context, name, code string) (protocol.ToolSchema, error) {
	return exchange[protocol.ToolSchema](ctx, s.client, http.MethodPost, s.path("/register_new_tool"),
		map[string]string{"tool_name": name, "code": code})
}
