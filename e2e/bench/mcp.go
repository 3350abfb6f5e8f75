package main

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/toolserver/toolserver/e2e/harness"
)

func init() { register("mcp", benchMCP) }

// benchMCP sends all three with one HTTP client, so that only the server's work differs.
func benchMCP(b *B) {
	server := harness.Shared(b)
	session := server.Session(b)
	echo := func(route, version, body string) func() {
		header := http.Header{"Content-Type": {"application/json"}}
		if version != "" {
			header.Set("Accept", "application/json, text/event-stream")
			header.Set("Mcp-Protocol-Version", version)
			header.Set("Mcp-Method", "tools/call")
			header.Set("Mcp-Name", "shell_command_executor")
		}
		return func() {
			response, err := server.Client.Do(b.Context(), http.MethodPost, "/sessions/"+session.ID+route, header, strings.NewReader(body))
			harness.Must(b, err)
			defer response.Body.Close()
			if answer, err := io.ReadAll(response.Body); err != nil || !bytes.Contains(answer, []byte("hello")) {
				b.Fatalf("%s gave %d %s, %v", route, response.StatusCode, answer, err)
			}
		}
	}
	const (
		arguments = `"arguments":{"command":"echo hello"}`
		request   = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shell_command_executor",` + arguments
		meta      = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},` +
			`"io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1"}}`
	)
	samples := Measure(500,
		echo("/execute_tool", "", `{"tool_name":"shell_command_executor",`+arguments+"}"),
		echo("/mcp", "2026-07-28", request+meta+"}}"),
		echo("/mcp", "2025-11-25", request+"}}"),
	)
	for i, version := range []string{"2026-07-28", "2025-11-25"} {
		extra := samples[i+1].Median() - samples[0].Median()
		b.Report(Row{
			What: "echo over MCP " + version + ", against /execute_tool", Ours: samples[i+1], Baseline: samples[0],
			Result: milliseconds(extra) + " ms more", Target: "within 1 ms", Met: extra <= time.Millisecond,
		})
	}
}
