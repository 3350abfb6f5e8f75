package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

const flushTimeout = 5 * time.Second

// Setup turns tracing on for the process if the environment names a
// destination: LANGSMITH_API_KEY, an OTLP endpoint in the standard OTEL_
// variables, or both. Call it once, and call stop before exiting to send the
// last spans.
func Setup(ctx context.Context, service string) (stop func(), err error) {
	destinations, err := destinations()
	if err != nil {
		return nil, err
	}
	if len(destinations) == 0 {
		return func() {}, nil
	}
	source, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", service)), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("reading OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	options := []sdktrace.TracerProviderOption{sdktrace.WithResource(source)}
	for _, destination := range destinations {
		exporter, err := otlptracehttp.New(ctx, destination...)
		if err != nil {
			return nil, fmt.Errorf("setting up tracing: %w", err)
		}
		options = append(options, sdktrace.WithBatcher(exporter))
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("sending traces", "error", err) }))

	// The provider is not made the global one: libraries would then add spans
	// of their own, with URLs that hold session ids.
	provider := sdktrace.NewTracerProvider(options...)
	t := provider.Tracer("toolserver")
	tracer.Store(&t)
	return func() {
		tracer.Store(nil)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// destinations returns the options of one exporter for each destination.
func destinations() ([][]otlptracehttp.Option, error) {
	if envIs("OTEL_SDK_DISABLED", "true") {
		return nil, nil
	}
	var all [][]otlptracehttp.Option
	if cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), env("OTEL_EXPORTER_OTLP_ENDPOINT")) != "" && !envIs("OTEL_TRACES_EXPORTER", "none") {
		if cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), env("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc" {
			return nil, fmt.Errorf("traces are sent over HTTP: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf and use the collector's HTTP port (4318)")
		}
		all = append(all, nil) // The exporter reads the variables itself.
	}
	if key := env("LANGSMITH_API_KEY"); key != "" && !envIs("LANGSMITH_TRACING", "false", "0", "no", "off") {
		endpoint, err := url.Parse(cmp.Or(env("LANGSMITH_ENDPOINT"), "https://api.smith.langchain.com"))
		if err != nil || endpoint.Host == "" {
			return nil, fmt.Errorf("LANGSMITH_ENDPOINT must be a URL such as https://eu.api.smith.langchain.com")
		}
		all = append(all, []otlptracehttp.Option{
			otlptracehttp.WithEndpointURL(endpoint.JoinPath("otel/v1/traces").String()),
			otlptracehttp.WithHeaders(map[string]string{
				"x-api-key":         key,
				"Langsmith-Project": cmp.Or(env("LANGSMITH_PROJECT"), "toolserver"),
			}),
		})
	}
	return all, nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func envIs(name string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(env(name)))
}
