package agents

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

const (
	foundAtOnce = 5
	// maxFound is how many of the latest tools that were found stay on offer.
	maxFound = 30
	// maxFoundBytes bounds a schema, which comes from the sandbox.
	maxFoundBytes = 16 << 10
)

// findTools is the agents' own tool: the way to all that the model isn't sent.
var findTools = protocol.ModelTool{
	Name: "find_tools",
	Description: "Search for more tools than those you have, such as web APIs and tools that the user registered. " +
		"You can call the ones that it finds from your next step on.",
	InputSchema: json.RawMessage(`{"type":"object","properties":{"question":{"type":"string",` +
		`"description":"What the tool should do, in a few words."}},"required":["question"]}`),
}

// listedTools gives the manager's tools, as far as max_tools allows, and findTools.
func (s *service) listedTools(ctx context.Context) ([]protocol.ModelTool, error) {
	all, err := s.tools.get(ctx, "manager", s.managerFor(ctx).Tools)
	if err != nil {
		return nil, err
	}
	var listed []protocol.ModelTool
	for _, tool := range all {
		// The loop follows a 450 by itself.
		if tool.Name != protocol.WaitTool && tool.Name != protocol.CancelTool && tool.Name != findTools.Name && len(listed) < s.settings.MaxTools {
			listed = append(listed, protocol.ModelTool{Name: tool.Name, Description: tool.Description, InputSchema: tool.InputSchema})
		}
	}
	return append(listed, findTools), nil
}

// offered adds the tools that were found in this turn and in its history.
func (t *turn) offered(listed []protocol.ModelTool) []protocol.ModelTool {
	var found []protocol.ModelTool
	for _, earlier := range t.earlier {
		// A schema that the provider refuses may be why that turn failed.
		if earlier.State != protocol.TurnFailed {
			found = append(found, earlier.Found...)
		}
	}
	tools := slices.Clip(listed)
	for _, tool := range slices.Backward(append(found, t.snapshot().Found...)) {
		if len(tools) < len(listed)+maxFound && !slices.ContainsFunc(tools, func(other protocol.ModelTool) bool { return other.Name == tool.Name }) {
			tools = append(tools, tool)
		}
	}
	return tools
}

// find runs findTools.
func (t *turn) find(ctx context.Context, session *client.Session, arguments json.RawMessage) (client.Result, error) {
	var asked struct{ Question string }
	if json.Unmarshal(arguments, &asked) != nil || strings.TrimSpace(asked.Question) == "" {
		return textResult(http.StatusUnprocessableEntity, "question must be a string that says what the tool should do."), nil
	}
	schemas, err := session.Retrieve(ctx, asked.Question, foundAtOnce)
	if err != nil {
		return client.Result{}, err
	}
	var lines []string
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, schema := range schemas[:min(len(schemas), foundAtOnce)] {
		tool := protocol.ModelTool{Name: schema.Name, Description: schema.Description, InputSchema: schema.Parameters}
		if tool.Name != "" && encodedSize(tool) <= maxFoundBytes {
			t.record.Found = append(t.record.Found, tool)
			lines = append(lines, fmt.Sprintf("- %s: %.200s", tool.Name, tool.Description))
		}
	}
	t.record.Found = t.record.Found[max(0, len(t.record.Found)-maxFound):]
	if lines == nil {
		return textResult(http.StatusOK, "No tool fits. Try other words, or do the job with the tools that you have."), nil
	}
	return textResult(http.StatusOK, "You can now call:\n"+strings.Join(lines, "\n")), nil
}

func textResult(status int, text string) client.Result {
	return client.Result{Status: status, Body: encode(text)}
}
