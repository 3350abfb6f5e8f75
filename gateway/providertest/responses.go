package providertest

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/toolserver/toolserver/protocol"
)

type responses struct{}

func (responses) read(r *Request) {
	r.readOptions("temperature", "max_output_tokens", "stop")
	require(r.Stop == nil, "unknown parameter: stop")
	require(r.MaxTokens == nil || *r.MaxTokens >= 16, "max_output_tokens must be at least 16")
	require(r.Body.Get("store").Type == gjson.False, "the conversation would be stored")
	encrypted := r.Body.Get("include.0").Str == "reasoning.encrypted_content"
	require(encrypted != strings.HasPrefix(r.Model, "gpt-4"), "encrypted reasoning is for reasoning models, which need it")
	r.ToolChoice = cmp.Or(r.Body.Get("tool_choice").Str, r.Body.Get("tool_choice.name").Str)
	r.ReasoningEffort, r.ResponseSchema = r.Body.Get("reasoning.effort").Str, raw(r.Body.Get("text.format.schema"))
	for _, tool := range r.Body.Get("tools").Array() {
		require(tool.Get("strict").Type == gjson.False, "a strict schema must require all its properties")
		r.Tools = append(r.Tools, protocol.ModelTool{Name: tool.Get("name").Str, Description: tool.Get("description").Str, InputSchema: raw(tool.Get("parameters"))})
	}
	var reasoning string
	items := r.Body.Get("input").Array()
	for i, item := range items {
		message := protocol.ModelMessage{Role: item.Get("role").Str}
		switch kind := item.Get("type").Str; kind {
		case "reasoning":
			reasoning = item.Get("encrypted_content").Str
			require(reasoning != "" && item.Get("summary").IsArray(), "the item %s is not found, since store is false", item.Get("id"))
			require(i+1 < len(items) && items[i+1].Get("id").Exists(), "a reasoning item came without its required following item")
			continue
		case "function_call":
			if len(r.Messages) == 0 || r.Messages[len(r.Messages)-1].Role != protocol.RoleAssistant {
				r.Messages = append(r.Messages, protocol.ModelMessage{Role: protocol.RoleAssistant})
			}
			last := &r.Messages[len(r.Messages)-1]
			last.ToolCalls = append(last.ToolCalls, protocol.ModelToolCall{ID: item.Get("call_id").Str, Name: item.Get("name").Str, Arguments: []byte(item.Get("arguments").Str), Signature: reasoning})
			reasoning = ""
			continue
		case "function_call_output":
			message.Role, message.ToolCallID = protocol.RoleTool, item.Get("call_id").Str
			message.Content, message.Images = openAIContent(item.Get("output"))
		default:
			require(kind == "message", "an item has the type %q", kind)
			message.Content, message.Images = openAIContent(item.Get("content"))
		}
		r.Messages = append(r.Messages, message)
	}
}

func (responses) refuse(w http.ResponseWriter, answer Answer) { chat{}.refuse(w, answer) }

func responseItems(answer Answer) []object {
	items := []object{}
	if answer.Reasoning {
		items = append(items, object{"type": "reasoning", "id": "rs_1", "summary": []any{}, "encrypted_content": State(Responses)})
	}
	if answer.Text != nil {
		items = append(items, object{"type": "message", "id": "msg_1", "role": "assistant", "content": []object{{"type": "output_text", "text": strings.Join(answer.Text, "")}}})
	}
	for i, call := range answer.Calls {
		items = append(items, object{"type": "function_call", "id": fmt.Sprint("fc_", i), "call_id": call.ID, "name": call.Name, "arguments": call.Arguments})
	}
	return items
}

func (responses) whole(answer Answer) object {
	response := object{"object": "response", "status": "completed", "error": nil, "incomplete_details": nil, "output": responseItems(answer), "usage": object{
		"input_tokens": Usage.InputTokens, "output_tokens": Usage.OutputTokens, "total_tokens": Usage.TotalTokens,
		"input_tokens_details": object{"cached_tokens": Usage.CachedTokens}, "output_tokens_details": object{"reasoning_tokens": Usage.ReasoningTokens},
	}}
	if reason := map[string]string{protocol.FinishLength: "max_output_tokens", protocol.FinishContentFilter: "content_filter"}[answer.Finish]; reason != "" {
		response["status"], response["incomplete_details"] = "incomplete", object{"reason": reason}
	}
	return response
}

func (r responses) stream(out *stream, answer Answer) {
	send := func(kind string, event object) {
		event["type"] = "response." + kind
		out.event(encode(event))
	}
	fail := func() {
		send("failed", object{"response": object{"status": "failed", "error": object{"code": "server_error", "message": answer.Message}}})
	}
	send("created", object{"response": object{"status": "in_progress"}})
	for i, item := range responseItems(answer) {
		send("output_item.added", object{"output_index": i, "item": object{"type": item["type"], "id": item["id"], "call_id": item["call_id"], "name": item["name"]}})
		if arguments, ok := item["arguments"].(string); ok {
			for _, piece := range halves(arguments) {
				send("function_call_arguments.delta", object{"output_index": i, "delta": piece})
			}
		} else if item["type"] == "message" && !out.text(answer, func(piece string) { send("output_text.delta", object{"output_index": i, "delta": piece}) }, fail) {
			return
		}
		send("output_item.done", object{"output_index": i, "item": item})
	}
	whole := r.whole(answer)
	send(fmt.Sprint(whole["status"]), object{"response": whole})
}
