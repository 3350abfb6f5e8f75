package providertest

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/toolserver/toolserver/protocol"
)

type chat struct{}

func (chat) read(r *Request) {
	r.readOptions("temperature", "max_completion_tokens", "stop")
	if strings.HasPrefix(r.Model, "gpt-") {
		require(!r.Body.Get("max_tokens").Exists(), "max_tokens is not supported with this model: use max_completion_tokens")
	} else { // As Ollama, which knows only the older name.
		r.MaxTokens = nil
		r.readOptions("temperature", "max_tokens", "none")
	}
	r.ToolChoice = cmp.Or(r.Body.Get("tool_choice").Str, r.Body.Get("tool_choice.function.name").Str)
	r.ReasoningEffort, r.ResponseSchema = r.Body.Get("reasoning_effort").Str, raw(r.Body.Get("response_format.json_schema.schema"))
	for _, tool := range r.Body.Get("tools.#.function").Array() {
		r.Tools = append(r.Tools, protocol.ModelTool{Name: tool.Get("name").Str, Description: tool.Get("description").Str, InputSchema: raw(tool.Get("parameters"))})
	}
	require(len(r.Tools) > 0 || r.ToolChoice == "" && !r.Body.Get("parallel_tool_calls").Exists(), "tool_choice and parallel_tool_calls need tools")
	for _, item := range r.Body.Get("messages").Array() {
		message := protocol.ModelMessage{Role: item.Get("role").Str, ToolCallID: item.Get("tool_call_id").Str}
		message.Content, message.Images = openAIContent(item.Get("content"))
		require(message.Images == nil || message.Role == protocol.RoleUser, "only a user message takes images")
		for _, call := range item.Get("tool_calls").Array() {
			message.ToolCalls = append(message.ToolCalls, protocol.ModelToolCall{ID: call.Get("id").Str, Name: call.Get("function.name").Str, Arguments: []byte(call.Get("function.arguments").Str)})
			message.ToolCalls[0].Signature = item.Get("reasoning_content").Str
		}
		r.Messages = append(r.Messages, message)
	}
}

// openAIContent reads a string or a list of parts, of either of OpenAI's APIs.
func openAIContent(content gjson.Result) (text string, images []protocol.ModelImage) {
	require(content.Exists(), "content is missing")
	if !content.IsArray() {
		return content.Str, nil
	}
	for _, part := range content.Array() {
		text += part.Get("text").Str
		if url := cmp.Or(part.Get("image_url.url").Str, part.Get("image_url").Str); url != "" {
			mediaType, encoded, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
			images = append(images, image(mediaType, encoded))
		}
	}
	return text, images
}

func (chat) refuse(w http.ResponseWriter, answer Answer) {
	writeJSON(w, answer.Status, object{"error": object{"message": answer.Message, "type": answer.Code, "code": answer.Code, "param": nil}})
}

func chatFinish(answer Answer) string {
	if len(answer.Calls) > 0 {
		return cmp.Or(answer.Finish, protocol.FinishToolCalls)
	}
	return cmp.Or(answer.Finish, protocol.FinishStop)
}

func chatUsage() object {
	return object{
		"prompt_tokens": Usage.InputTokens, "completion_tokens": Usage.OutputTokens, "total_tokens": Usage.TotalTokens,
		"prompt_tokens_details": object{"cached_tokens": Usage.CachedTokens}, "completion_tokens_details": object{"reasoning_tokens": Usage.ReasoningTokens},
	}
}

func (chat) whole(answer Answer) object {
	message := object{"role": "assistant", "content": nil, "refusal": nil}
	if answer.Text != nil {
		message["content"] = strings.Join(answer.Text, "")
	}
	if answer.Reasoning {
		message["reasoning_content"] = State(Chat)
	}
	var calls []object
	for _, call := range answer.Calls {
		calls = append(calls, object{"id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
		message["tool_calls"] = calls
	}
	return object{"object": "chat.completion", "choices": []object{{"index": 0, "message": message, "finish_reason": chatFinish(answer)}}, "usage": chatUsage()}
}

func (chat) stream(out *stream, answer Answer) {
	send := func(delta object, finish any) {
		out.event(encode(object{"object": "chat.completion.chunk", "usage": nil, "choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}}}))
	}
	send(object{"role": "assistant", "content": ""}, nil)
	if answer.Reasoning {
		for _, piece := range halves(State(Chat)) {
			send(object{"reasoning_content": piece}, nil)
		}
	}
	fail := func() { out.event(encode(object{"error": object{"type": "server_error", "message": answer.Message}})) }
	if !out.text(answer, func(piece string) { send(object{"content": piece}, nil) }, fail) {
		return
	}
	for i, call := range answer.Calls {
		send(object{"tool_calls": []object{{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": ""}}}}, nil)
		for _, piece := range halves(call.Arguments) {
			send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": piece}}}}, nil)
		}
	}
	send(object{}, chatFinish(answer))
	if out.req.Body.Get("stream_options.include_usage").Bool() {
		out.event(encode(object{"choices": []object{}, "usage": chatUsage()}))
	}
	out.event([]byte("[DONE]"))
}
