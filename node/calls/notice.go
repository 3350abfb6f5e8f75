package calls

import (
	"bytes"
	"encoding/json"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/node/tool"
)

// withNotice puts a line before a reply's first text, and keeps the reply's shape.
func withNotice(reply tool.Reply, notice string) tool.Reply {
	decoder := json.NewDecoder(bytes.NewReader(reply.Body))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return reply
	}
	if body, err := httpjson.Marshal(prefixed(value, notice)); err == nil {
		reply.Body = body
	}
	return reply
}

func prefixed(value any, notice string) any {
	switch value := value.(type) {
	case string:
		return notice + "\n" + value
	case []any:
		return append([]any{notice}, value...)
	case map[string]any:
		for _, key := range []string{"detail", "display", "Error", "data"} {
			if inner, ok := value[key]; ok && value["media_type"] == nil {
				value[key] = prefixed(inner, notice)
				return value
			}
		}
		value["notice"] = notice
	}
	return value
}
