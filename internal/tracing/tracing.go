// Package tracing follows one request across the services with OpenTelemetry.
// Until [Setup] finds a destination, every function here does next to nothing.
package tracing

import (
	"context"
	"net/http"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// Kind says what a span stands for. The values are LangSmith's run types.
type Kind string

// The kinds of span.
const (
	Chain Kind = "chain"
	LLM   Kind = "llm"
	Tool  Kind = "tool"
)

// tracer is nil while tracing is off.
var tracer atomic.Pointer[trace.Tracer]

// Start begins a span below the one in ctx. Put costly attributes behind
// span.IsRecording, and finish with [End].
func Start(ctx context.Context, kind Kind, name string) (context.Context, trace.Span) {
	t := tracer.Load()
	if t == nil {
		return ctx, noop.Span{}
	}
	return (*t).Start(ctx, name, trace.WithAttributes(attribute.String("langsmith.span.kind", string(kind))))
}

// End finishes a span, as failed if err is not nil. The text of err leaves the
// process, so it must hold no secret.
func End(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		span.RecordError(err)
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// Extract continues the trace that an incoming request's headers name.
func Extract(ctx context.Context, header http.Header) context.Context {
	if header["Traceparent"] == nil {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
}

// Inject names the trace of ctx in an outgoing request's headers.
func Inject(ctx context.Context, header http.Header) {
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
}
