package tracing

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestWhereSpansGo(t *testing.T) {
	const (
		smith     = "LANGSMITH_ENDPOINT=$URL/api/v1/ LANGSMITH_API_KEY=ls-key"
		collector = "OTEL_EXPORTER_OTLP_ENDPOINT=$URL OTEL_EXPORTER_OTLP_HEADERS=authorization=own"
	)
	for env, want := range map[string]string{
		"LANGSMITH_ENDPOINT=$URL LANGSMITH_TRACING=true": "[]",
		smith:                                    "[/api/v1/otel/v1/traces ls-key toolserver]",
		smith + " LANGSMITH_PROJECT=mine":        "[/api/v1/otel/v1/traces ls-key mine]",
		smith + " LANGSMITH_TRACING=False":       "[]",
		collector:                                "[/v1/traces own]",
		collector + " OTEL_TRACES_EXPORTER=none": "[]",
		// Neither gets the other's key.
		smith + " " + collector:                             "[/api/v1/otel/v1/traces ls-key toolserver /v1/traces own]",
		smith + " " + collector + " OTEL_SDK_DISABLED=true": "[]",
		collector + " OTEL_EXPORTER_OTLP_PROTOCOL=grpc":     "http/protobuf",
		"LANGSMITH_API_KEY=ls-key LANGSMITH_ENDPOINT=eu":    "must be a URL",
	} {
		t.Run(env, func(t *testing.T) {
			var mu sync.Mutex
			var posts []string
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				post := fmt.Sprintln(r.URL.Path, r.Header.Get("X-Api-Key"), r.Header.Get("Langsmith-Project"), r.Header.Get("Authorization"))
				posts = append(posts, strings.Join(strings.Fields(post), " "))
			}))
			defer server.Close()
			for _, pair := range os.Environ() {
				if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") || strings.HasPrefix(name, "LANGSMITH_") {
					t.Setenv(name, "")
				}
			}
			for pair := range strings.FieldsSeq(strings.ReplaceAll(env, "$URL", server.URL)) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			stop, err := Setup(t.Context(), "test")
			got := fmt.Sprint(err)
			if err == nil {
				_, span := Start(t.Context(), Chain, "turn")
				End(span, nil)
				stop()
				server.Close()
				got = fmt.Sprint(slices.Sorted(slices.Values(posts)))
			}
			if !strings.Contains(got, want) {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}
