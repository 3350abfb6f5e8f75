package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"

	"github.com/toolserver/toolserver/e2e/harness"
)

const upstreamAnswer = "It is sunny in Lisbon."

// upstream is a provider of Chat Completions that answers at once.
type upstream struct {
	url string
	// opened gives, for each new stream, the channel that has it send another token.
	opened chan chan struct{}
}

func startUpstream(b *B) *upstream {
	const (
		head  = `{"id":"chatcmpl-1","created":1,"model":"gpt-6-luna",`
		whole = head + `"object":"chat.completion","choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"` + upstreamAnswer +
			`"}}],"usage":{"prompt_tokens":500,"completion_tokens":7,"total_tokens":507}}`
		token = "data: " + head + `"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"token"}}]}` + "\n\n"
	)
	u := &upstream{opened: make(chan chan struct{}, 1)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !bytes.Contains(body, []byte(`"stream":true`)) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, whole)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		more := make(chan struct{})
		u.opened <- more
		for {
			_, _ = io.WriteString(w, token)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-more:
			case <-r.Context().Done():
				return
			}
		}
	}))
	b.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	u.url = server.URL
	return u
}

func (u *upstream) gateway(b *B, env ...string) *harness.Server {
	return harness.Start(b, harness.Options{Command: "gateway", Env: append(env, "OPENAI_BASE_URL="+u.url+"/v1", "OPENAI_API_KEY=bench")})
}

// completionRequest is 2 KB of JSON with five tools.
func completionRequest(stream bool) string {
	var tools []string
	for _, name := range []string{"weather", "search", "calendar", "convert", "translate"} {
		tools = append(tools, `{"type":"function","function":{"name":"`+name+`","description":"Look something up, and give the result as text.",`+
			`"parameters":{"type":"object","properties":{"query":{"type":"string","description":"What to look up."},"limit":{"type":"integer"}},"required":["query"]}}}`)
	}
	format := `{"model":"gpt-6-luna","stream":` + fmt.Sprint(stream) + `,"tools":[` + strings.Join(tools, ",") +
		`],"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"%s"}]}`
	return fmt.Sprintf(format, strings.Repeat("How is the weather? ", 100)[:2048-len(format)+len("%s")])
}

// completer calls one server's /v1/chat/completions.
type completer struct {
	b      *B
	url    string
	header http.Header
	client *http.Client
}

func newCompleter(b *B, url string) *completer {
	client := &http.Client{Timeout: harness.Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}}
	return &completer{b, url, http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer bench"}}, client}
}

var wholeRequest, streamRequest = completionRequest(false), completionRequest(true)

func (c *completer) post(body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(c.b.Context(), http.MethodPost, c.url+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = c.header
	return c.client.Do(request)
}

func (c *completer) try() error {
	response, err := c.post(wholeRequest)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !bytes.Contains(body, []byte(upstreamAnswer)) {
		return fmt.Errorf("%s gave %d %s", c.url, response.StatusCode, body)
	}
	return nil
}

func (c *completer) complete() { harness.Must(c.b, c.try()) }

// open starts a stream, and returns what has one more token sent and read. No
// token follows until the last has arrived, so one that is held back fails the run.
func (u *upstream) open(c *completer) (token func()) {
	response, err := c.post(streamRequest)
	harness.Must(c.b, err)
	c.b.Cleanup(func() { _ = response.Body.Close() })
	lines := bufio.NewScanner(response.Body)
	read := func() {
		for lines.Scan() {
			if bytes.Contains(lines.Bytes(), []byte(`"content":"token"`)) {
				return
			}
		}
		c.b.Fatalf("%s gave %d and no token: %v", c.url, response.StatusCode, lines.Err())
	}
	read()
	more := <-u.opened
	return func() {
		more <- struct{}{}
		read()
	}
}

// startBaseline runs another's server until the benchmark ends, and waits until it listens.
func startBaseline(b *B, address string, command *exec.Cmd) *completer {
	command.Env, command.Stderr = harness.BaseEnv(), os.Stderr
	harness.Must(b, command.Start())
	b.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	harness.Eventually(b, command.Path+" listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return newCompleter(b, "http://"+address)
}

func mustRun(b *B, command *exec.Cmd) {
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", command, err, output)
	}
}
