package providertest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/toolserver/toolserver/protocol"
)

type gemini struct{}

func (gemini) read(r *Request) {
	r.Model, _, _ = strings.Cut(r.Model, ":")
	require(r.Header.Get("X-Goog-Api-Key") != "", "no API key")
	r.readOptions("generationConfig.temperature", "generationConfig.maxOutputTokens", "generationConfig.stopSequences")
	r.ReasoningEffort = strings.ToLower(r.Body.Get("generationConfig.thinkingConfig.thinkingLevel").Str)
	r.ResponseSchema = raw(r.Body.Get("generationConfig.responseJsonSchema"))
	calling := r.Body.Get("toolConfig.functionCallingConfig")
	r.ToolChoice = cmp.Or(calling.Get("allowedFunctionNames.0").Str, map[string]string{"NONE": "none", "ANY": "required"}[calling.Get("mode").Str])
	for _, tool := range r.Body.Get("tools.0.functionDeclarations").Array() {
		require(!tool.Get("parameters").Exists(), "parameters takes only a subset of JSON Schema")
		r.Tools = append(r.Tools, protocol.ModelTool{Name: tool.Get("name").Str, Description: tool.Get("description").Str, InputSchema: raw(tool.Get("parametersJsonSchema"))})
	}
	r.addSystem(r.Body.Get("systemInstruction.parts.0.text"))
	turns := r.Body.Get("contents").Array()
	require(len(turns) > 0 && turns[0].Get("role").Str == "user" && turns[len(turns)-1].Get("role").Str == "user", "the first and the last turn must be the user's")
	var calls []protocol.ModelToolCall
	for _, turn := range turns {
		results := turn.Get("parts.#.functionResponse").Array()
		require(len(results) == len(calls), "the number of function responses must equal the number of function calls of the turn before")
		for i, result := range results {
			require(result.Get("name").Str == calls[i].Name, "the response %d is not of the function %s", i, calls[i].Name)
			failure := result.Get("response.error")
			r.Messages = append(r.Messages, protocol.ModelMessage{
				Role: protocol.RoleTool, ToolCallID: result.Get("id").Str, IsError: failure.Exists(),
				Content: failure.Str + result.Get("response.output").Str, Images: geminiImages(result),
			})
		}
		if calls = nil; len(results) == 0 {
			message := geminiMessage(turn)
			r.Messages, calls = append(r.Messages, message), message.ToolCalls
		}
	}
}

func geminiImages(holder gjson.Result) (images []protocol.ModelImage) {
	for _, blob := range holder.Get("parts.#.inlineData").Array() {
		images = append(images, image(blob.Get("mimeType").Str, blob.Get("data").Str))
	}
	return images
}

func geminiMessage(turn gjson.Result) protocol.ModelMessage {
	message := protocol.ModelMessage{Role: map[string]string{"user": protocol.RoleUser, "model": protocol.RoleAssistant}[turn.Get("role").Str], Images: geminiImages(turn)}
	require(message.Role != "" && turn.Get("parts.#").Int() > 0, "a turn needs parts, and the role user or model")
	for _, part := range turn.Get("parts").Array() {
		require(len(part.Map()) > 0, "a part is empty")
		message.Content += part.Get("text").Str
		if call := part.Get("functionCall"); call.Exists() {
			signature := string(unbase64(part.Get("thoughtSignature").Str))
			require(signature != "" || len(message.ToolCalls) > 0, "a function call is missing a thought_signature")
			message.ToolCalls = append(message.ToolCalls, protocol.ModelToolCall{
				ID: call.Get("id").Str, Name: call.Get("name").Str, Arguments: []byte(cmp.Or(call.Get("args").Raw, "{}")),
				Signature: strings.TrimPrefix(signature, "skip_thought_signature_validator"),
			})
		}
	}
	return message
}

func (gemini) refuse(w http.ResponseWriter, answer Answer) {
	writeJSON(w, answer.Status, object{"error": object{"code": answer.Status, "message": answer.Message, "status": answer.Code}})
}

// geminiChunk reports the usage so far, with thoughts apart from the answer.
func geminiChunk(parts []object, finish string) object {
	candidate := object{"content": object{"role": "model", "parts": parts}}
	answered := int64(1)
	if finish != "" {
		candidate["finishReason"], answered = finish, Usage.OutputTokens-Usage.ReasoningTokens
	}
	if finish == "CONTINUATION" {
		candidate["continuationToken"] = []byte("go on")
	}
	return object{"candidates": []object{candidate}, "usageMetadata": object{
		"promptTokenCount": Usage.InputTokens, "cachedContentTokenCount": Usage.CachedTokens,
		"candidatesTokenCount": answered, "thoughtsTokenCount": Usage.ReasoningTokens,
	}}
}

func geminiEnd(parts []object, answer Answer) object {
	for i, call := range answer.Calls {
		part := object{"functionCall": object{"name": call.Name, "args": json.RawMessage(cmp.Or(call.Arguments, "null"))}}
		if i == 0 && answer.Reasoning {
			part["thoughtSignature"] = []byte(State(Gemini))
		}
		parts = append(parts, part)
	}
	return geminiChunk(parts, cmp.Or(map[string]string{"": "STOP", protocol.FinishLength: "MAX_TOKENS", protocol.FinishContentFilter: "SAFETY"}[answer.Finish], answer.Finish))
}

func (gemini) whole(answer Answer) object {
	return geminiEnd([]object{{"text": "A thought.", "thought": true}, {"text": strings.Join(answer.Text, "")}}, answer)
}

func (gemini) stream(out *stream, answer Answer) {
	fail := func() {
		out.event(encode(object{"error": object{"code": http.StatusInternalServerError, "message": answer.Message}}))
	}
	if out.text(answer, func(piece string) { out.event(encode(geminiChunk([]object{{"text": piece}}, ""))) }, fail) {
		out.event(encode(geminiEnd([]object{{"text": ""}}, answer)))
	}
}
