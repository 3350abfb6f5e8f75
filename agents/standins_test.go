package agents

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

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
			content, _ := io.ReadAll(r.Body)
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
