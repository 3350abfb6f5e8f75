package mcprelay

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/client"
)

// The tests of node/bridge drive the relay with a real client and server. These
// are about what goes wrong around them.

const ping = `{"jsonrpc":"2.0","id":7,"method":"ping"}`

func relayed(t *testing.T, url, input string) string {
	t.Helper()
	var out strings.Builder
	if err := Run(t.Context(), client.New(url, ""), "/mcp", strings.NewReader(input), &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEveryRequestGetsOneLine(t *testing.T) {
	for name, c := range map[string]struct {
		status            int
		contentType, body string
		want              string
	}{
		"an answer on several lines": {200, "application/json", "{\"jsonrpc\":\"2.0\",\n\"id\":7,\"result\":{}}", `"id":7,"result":{}}`},
		"an error of MCP's":          {400, "application/json", `{"jsonrpc":"2.0","id":7,"error":{"code":-32020}}`, `-32020`},
		"a refusal":                  {401, "application/json", `{"detail":"a key is needed"}`, `answered 401: a key is needed`},
		"another server":             {200, "text/html", "<html>\n</html>", `answered 200`},
		"a stream that breaks off":   {200, "text/event-stream", "data: {\"jsonrpc\":", `may have run`},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.contentType)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		got := relayed(t, server.URL, "\ufeff"+ping+"\r\n\r\n")
		server.Close()
		if !strings.Contains(got, c.want) || !strings.Contains(got, `"id":7`) || strings.Count(got, "\n") != 1 {
			t.Errorf("%s gave %q, want one line with %q", name, got, c.want)
		}
	}
}

func TestWithoutAManager(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	got := relayed(t, server.URL, "not JSON\n"+`{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n"+ping)
	if !strings.Contains(got, "-32700") || !strings.Contains(got, "toolserver up") || strings.Count(got, "\n") != 2 {
		t.Errorf("got %q", got)
	}
}

func TestASignalEndsTheRelayWhileInputStaysOpen(t *testing.T) {
	in, feed := io.Pipe()
	defer feed.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Run(ctx, nil, "/mcp", in, io.Discard); err != nil {
		t.Error(err)
	}
}
