package gateway

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolserver/toolserver/protocol"
)

// The spans hold counts and names, and nothing of the conversation.

func describeRequest(span trace.Span, asked *model, reply *protocol.GenerateResponse) {
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(attribute.String("gateway.model", asked.name))
	if reply != nil {
		span.SetAttributes(attribute.String("gateway.answered_by", reply.Model), attribute.Bool("gateway.cached", reply.Cached))
	}
}

func describeCall(span trace.Span, m *model, req *protocol.GenerateRequest, reply *protocol.GenerateResponse) {
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		attribute.String("gen_ai.operation.name", "chat"), attribute.String("gen_ai.provider.name", m.kind),
		attribute.String("gen_ai.request.model", m.id), attribute.Bool("gen_ai.request.stream", req.Stream),
	)
	if reply == nil {
		return
	}
	span.SetAttributes(
		attribute.String("gen_ai.response.model", reply.ProviderModel), attribute.StringSlice("gen_ai.response.finish_reasons", []string{reply.FinishReason}),
		attribute.Int64("gen_ai.usage.input_tokens", reply.Usage.InputTokens), attribute.Int64("gen_ai.usage.output_tokens", reply.Usage.OutputTokens),
	)
	if reply.EstimatedCostUSD != nil {
		span.SetAttributes(attribute.Float64("gateway.cost_usd", *reply.EstimatedCostUSD))
	}
}
