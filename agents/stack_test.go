package agents

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/serve"
	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/protocol"
)

// These tests put the real service between stand-ins for the gateway and the
// manager, which can misbehave at will. Those in e2e use the real ones.

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

type (
	object   = map[string]any
	question = protocol.GenerateRequest
	reply    = protocol.GenerateResponse
	model    func(context.Context, question) (reply, *protocol.GatewayError)
)

func say(text string) reply { return reply{Content: text, FinishReason: protocol.FinishStop} }

// use takes names and arguments in turn.
func use(calls ...string) reply {
	r := reply{FinishReason: protocol.FinishToolCalls}
	for call := range slices.Chunk(calls, 2) {
		r.ToolCalls = append(r.ToolCalls, protocol.ModelToolCall{ID: "same", Name: call[0], Arguments: json.RawMessage(call[1]), Signature: "signed"})
	}
	return r
}

// obedient calls the tool that a message such as "!echo" names, and then repeats its result.
func obedient(_ context.Context, q question) (reply, *protocol.GatewayError) {
	last := q.Messages[len(q.Messages)-1]
	if name, ok := strings.CutPrefix(last.Content, "!"); ok && last.Role == protocol.RoleUser {
		return use(name, `{"question":"weather"}`), nil
	}
	return say("re: " + last.Content), nil
}

type stack struct {
	t                *testing.T
	settings         Settings
	dataDir          string
	url, key         string
	stop             func()
	gateway, manager *httptest.Server
	// routes is the manager's, for tests to add to.
	routes *http.ServeMux
	// gate ends the calls of the tool "wait".
	gate chan struct{}
	*seen
}

type seen struct {
	mu        sync.Mutex
	questions []question
	// log has a line for each thing that the manager did.
	log       []string
	keys      map[string]bool
	sandboxes map[string]string
	files     map[string]string
}

func start(t *testing.T, m model, change ...func(*Settings)) *stack {
	t.Helper()
	settings, err := LoadSettings("")
	if err != nil {
		t.Fatal(err)
	}
	s := &stack{t: t, dataDir: t.TempDir(), gate: make(chan struct{}),
		seen: &seen{keys: map[string]bool{}, sandboxes: map[string]string{}, files: map[string]string{}}}
	s.routes = s.managerRoutes()
	s.gateway, s.manager = s.serveStandIn("gateway", s.gatewayRoutes(m)), s.serveStandIn("manager", s.routes)
	settings.Settings, settings.Store = serve.Settings{}, store.Settings{}
	settings.GatewayURL, settings.ToolServerURL, settings.GatewayAPIKey = s.gateway.URL, s.manager.URL, ""
	for _, apply := range change {
		apply(&settings)
	}
	s.settings = settings
	s.launch()
	return s
}

func (s *stack) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	listeners, err := serve.Listen(ctx, s.settings.Settings, []int{0})
	if err != nil {
		s.t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- runOn(ctx, listeners, s.settings, s.dataDir) }()
	s.url = "http://" + listeners[0].Addr().String()
	s.stop = sync.OnceFunc(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		if err := <-ended; err != nil {
			s.t.Error(err)
		}
	})
	s.t.Cleanup(s.stop)
}

func (s *stack) serveStandIn(name string, routes http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.keys[name+" "+r.Header.Get("Authorization")] = true
		s.mu.Unlock()
		routes.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	return server
}

func fixed(value any) http.Handler {
	return httpjson.Handler(func(*http.Request) (any, error) { return value, nil })
}

func (s *stack) gatewayRoutes(m model) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /health", fixed(protocol.GatewayHealth{Status: "ok"}))
	mux.Handle("GET /metrics", fixed(object{"requests": 7}))
	mux.Handle("GET /models", fixed(protocol.ModelList{Models: []protocol.ModelInfo{
		{Name: "openai", Default: true}, {Name: "gemini", Aliases: []string{"gemini-pro"}}, {Name: "bedrock"}}}))
	mux.HandleFunc("POST /generate", func(w http.ResponseWriter, r *http.Request) {
		var q question
		httpjson.Read(r, 64<<20, &q)
		if err := validHistory(q.Messages); err != nil {
			s.t.Errorf("the gateway got a history that a provider would refuse: %v", err)
		}
		s.mu.Lock()
		s.questions = append(s.questions, q)
		s.mu.Unlock()
		answer, refusal := m(r.Context(), q)
		if q.Model == "nonesuch" {
			refusal = &protocol.GatewayError{Status: 400, Message: "unknown model nonesuch"}
		}
		if refusal != nil {
			httpjson.Write(w, refusal.Status, object{"error": refusal})
			return
		}
		answer.Model, answer.ProviderModel, answer.Usage = "openai", "gpt", protocol.TokenUsage{InputTokens: 10, OutputTokens: 2}
		if q.Model != "unpriced" {
			answer.EstimatedCostUSD = new(0.25)
		}
		if !q.Stream {
			httpjson.Write(w, 200, answer)
			return
		}
		events := httpjson.StartEvents(w)
		for word := range strings.SplitAfterSeq(answer.Content, " ") {
			if word != "" {
				events.Send("", protocol.GenerateEvent{Type: protocol.GenerateEventText, Text: word})
			}
		}
		if answer.FinishReason == "never" {
			<-r.Context().Done()
			return
		}
		events.Send("", protocol.GenerateEvent{Type: protocol.GenerateEventDone, Response: &answer})
	})
	return mux
}

var png = []byte("\x89PNG\r\n\x1a\n a picture")

func (s *stack) managerRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /alive", fixed("alive"))
	mux.Handle("GET /tools", fixed(protocol.BridgeTools{Tools: []protocol.BridgeTool{{Name: "echo"}, {Name: protocol.WaitTool}, {Name: "wait"}, {Name: "draw"}}}))
	mux.Handle("POST /get_cookie", httpjson.Handler(func(*http.Request) (any, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		id := fmt.Sprint("node", len(s.sandboxes)+1)
		s.sandboxes[id] = "reconnect_session"
		s.log = append(s.log, "create "+id)
		return protocol.NewSession{NodeID: id}, nil
	}))
	mux.HandleFunc("POST /sessions/{id}/{route}", func(w http.ResponseWriter, r *http.Request) {
		id, route := r.PathValue("id"), r.PathValue("route")
		s.mu.Lock()
		state := s.sandboxes[id]
		transition := strings.HasSuffix(route, "_session")
		if transition && state != "release_session" {
			s.sandboxes[id] = route
			s.log = append(s.log, strings.TrimSuffix(route, "_session")+" "+id)
		}
		s.mu.Unlock()
		switch {
		case state == "release_session":
			httpjson.WriteError(w, httpjson.Errorf(403, "invalid node_id: %s", id))
		case transition:
			httpjson.Write(w, 200, "done")
		case state == "close_session":
			httpjson.WriteError(w, httpjson.Errorf(503, "node is not running: %s", id))
		case route == "execute_tool":
			s.execute(w, r)
		case route == "upload_file":
			file, _, _ := r.FormFile("file")
			content, _ := io.ReadAll(file)
			s.mu.Lock()
			s.files[r.URL.Query().Get("path")] = string(content)
			s.mu.Unlock()
		default:
			httpjson.Write(w, 200, protocol.RetrievedTools{ToolsJSON: []protocol.ToolSchema{{Name: "forecast", Description: "The weather."}}})
		}
	})
	return mux
}

func (s *stack) execute(w http.ResponseWriter, r *http.Request) {
	var call protocol.ToolCall
	httpjson.Read(r, 1<<20, &call)
	s.mu.Lock()
	s.log = append(s.log, call.ToolName)
	if call.ToolName == "close_midway" {
		s.sandboxes[r.PathValue("id")] = "close_session"
	}
	s.mu.Unlock()
	binary := func(data []byte) object { return object{"type": "binary", "media_type": "image/png", "data": data} }
	switch call.ToolName {
	case "fail":
		httpjson.WriteError(w, httpjson.Errorf(500, "it broke"))
	case "slow", "close_midway":
		httpjson.Write(w, 450, object{"detail": protocol.Retry{NextCalling: protocol.WaitTool}})
	case "flood":
		httpjson.Write(w, 200, strings.Repeat("<", 300<<10))
	case "draw":
		httpjson.Write(w, 200, object{"type": "composite", "data": []any{"a chart", binary(png), binary([]byte("<svg onload=alert(1)>"))}})
	case "wait":
		events := httpjson.StartEvents(w)
		events.Send(protocol.EventOutput, protocol.OutputEvent{Text: "working"})
		select {
		case <-s.gate:
			events.Send(protocol.EventResult, protocol.ResultEvent{Status: 200, Body: []byte(`"waited"`)})
		case <-r.Context().Done():
		}
	default:
		httpjson.Write(w, 200, call.ToolName+" in "+r.PathValue("id"))
	}
}

func (s *seen) lastQuestion() question {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.questions[len(s.questions)-1]
}

func (s *seen) did() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.log, ", ")
}

func (s *seen) setSandbox(id, state string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[id] = state
}

func (s *stack) as(key string) *stack {
	other := *s
	other.key = key
	return &other
}

// send takes a string as the body itself.
func (s *stack) send(method, path string, body any, header ...string) (*http.Response, string) {
	s.t.Helper()
	data, _ := json.Marshal(body)
	if text, ok := body.(string); ok {
		data = []byte(text)
	}
	req, _ := http.NewRequest(method, s.url+path, bytes.NewReader(data))
	if s.key != "" {
		req.Header.Set("Authorization", "Bearer "+s.key)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	data, _ = io.ReadAll(resp.Body)
	return resp, string(data)
}

func ok[T any](s *stack, method, path string, body any) (value T) {
	s.t.Helper()
	resp, text := s.send(method, path, body)
	if err := json.Unmarshal([]byte(text), &value); err != nil || resp.StatusCode != 200 {
		s.t.Fatalf("%s %s: %d %.300s", method, path, resp.StatusCode, text)
	}
	return value
}

func (s *stack) refused(method, path string, body any, status int, cause string) {
	s.t.Helper()
	if resp, text := s.send(method, path, body); resp.StatusCode != status || !strings.Contains(text, cause) || !strings.Contains(text, `"detail"`) {
		s.t.Errorf("%s %s: got %d %.300s, want %d with %q", method, path, resp.StatusCode, text, status, cause)
	}
}

func (s *stack) chat(id, message string) protocol.ChatResponse {
	s.t.Helper()
	return ok[protocol.ChatResponse](s, "POST", "/chat", object{"session_id": id, "message": message})
}

func (s *stack) read(idAndQuery string) protocol.Transcript {
	s.t.Helper()
	return ok[protocol.Transcript](s, "GET", "/sessions/"+idAndQuery, "")
}

type peer struct {
	t *testing.T
	*websocket.Conn
	hello object
}

func (s *stack) dial(query string) *peer {
	s.t.Helper()
	conn, _, err := websocket.DefaultDialer.Dial("ws"+s.url[4:]+"/ws?"+query, http.Header{"Authorization": {"Bearer " + s.key}})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { conn.Close() })
	p := &peer{t: s.t, Conn: conn}
	p.hello = p.expect("connected")
	return p
}

func (p *peer) say(text string) { p.WriteJSON(object{"type": "message", "content": text}) }

func (p *peer) next() (event object) {
	p.t.Helper()
	p.SetReadDeadline(time.Now().Add(patience))
	if err := p.ReadJSON(&event); err != nil {
		p.t.Fatal(err)
	}
	return event
}

// expect reads events of just these types, and returns the last.
func (p *peer) expect(types string) (event object) {
	p.t.Helper()
	for want := range strings.FieldsSeq(types) {
		if event = p.next(); event["type"] != want {
			p.t.Fatalf("got %v, want %s of: %s", event, want, types)
		}
	}
	return event
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, what string, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("%s: got %.500v, want %q in it", what, got, want)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
