package protocol

import "encoding/json"

// BridgeHealth is the answer of GET /health.
type BridgeHealth struct {
	Status      string `json:"status"`
	Service     string `json:"service"`
	Version     string `json:"version"`
	Tools       int    `json:"tools"`
	MCPEndpoint string `json:"mcp_endpoint"`
}

// BridgeTool describes a tool on the JSON bridge.
type BridgeTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Category    string          `json:"category"`
	InputSchema json.RawMessage `json:"inputSchema"`
}

// BridgeTools is the answer of GET /tools.
type BridgeTools struct {
	Tools []BridgeTool `json:"tools"`
}
