package calls

import (
	"bytes"
	"encoding/json"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/protocol"
)

// withNotice puts a line before a reply's text, and keeps the reply's shape.
// It reports false for a reply that is only data, which a line would falsify.
func withNotice(reply tool.Reply, notice string) (tool.Reply, bool) {
	decoder := json.NewDecoder(bytes.NewReader(reply.Body))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return reply, false
	}
	value, ok := prefixed(value, notice)
	if !ok {
		return reply, false
	}
	body, err := httpjson.Marshal(value)
	if err != nil {
		return reply, false
	}
	return tool.Reply{Status: reply.Status, Body: body}, true
}

func prefixed(value any, notice string) (any, bool) {
	switch value := value.(type) {
	case string:
		return notice + "\n" + value, true
	case map[string]any:
		if items, ok := value["data"].([]any); ok && value["type"] == protocol.TypeComposite {
			value["data"] = append([]any{notice}, items...)
			return value, true
		}
		keys := []string{"detail", "display", "Error"}
		if value["type"] == protocol.TypeSimple {
			keys = []string{"data"}
		}
		for _, key := range keys {
			if inner, ok := prefixed(value[key], notice); ok {
				value[key] = inner
				return value, true
			}
		}
	}
	return value, false
}
