package agents

import (
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/toolserver/toolserver"
	"github.com/toolserver/toolserver/agents/console"
	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]httpjson.Handler{
		"GET /health":               s.health,
		"GET /models":               s.listModels,
		"GET /tools":                s.listTools,
		"GET /metrics":              s.metrics,
		"GET /sessions":             s.listConversations,
		"GET /sessions/{id}":        s.readConversation,
		"DELETE /sessions/{id}":     s.deleteConversation,
		"POST /sessions/{id}/stop":  s.stopConversation,
		"POST /sessions/{id}/files": s.attach,
		"POST /markdown":            s.markdown,
	} {
		mux.Handle(pattern, httpjson.Handler(func(r *http.Request) (any, error) {
			value, err := handle(r)
			if err != nil {
				return nil, explain(err)
			}
			return value, nil
		}))
	}
	mux.HandleFunc("POST /chat", s.chat)
	mux.HandleFunc("POST /process", s.chat)
	mux.HandleFunc("GET /ws", s.openSocket)
	mux.HandleFunc("GET /sessions/{id}/figures/{figure}", s.figure)
	mux.HandleFunc("GET /openapi.yaml", toolserver.ServeOpenAPI)
	mux.Handle(proxyPrefix+"/", s.proxy)
	page := console.Handler()
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /console/", page)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if _, pattern := mux.Handler(r); pattern == "" {
			refuseRoute(mux, w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// refuseRoute stands in for the mux's own refusals, which are plain text.
func refuseRoute(mux *http.ServeMux, w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		if _, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		httpjson.WriteError(w, httpjson.Errorf(http.StatusNotFound, "the agents have no route %.100q", r.URL.Path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	httpjson.WriteError(w, httpjson.Errorf(http.StatusMethodNotAllowed, "this route takes %s", strings.Join(allowed, " or ")))
}

func isPublic(r *http.Request) bool {
	path := r.URL.Path
	return path == "/" || path == "/health" || path == "/openapi.yaml" || path == "/console" || strings.HasPrefix(path, "/console/")
}

// explain gives any error a status, and names the service that it came from.
func explain(err error) *httpjson.Error {
	if refusal, ok := errors.AsType[*httpjson.Error](err); ok {
		return refusal
	}
	if failure, ok := errors.AsType[*protocol.GatewayError](err); ok {
		if failure.Type == "gateway_unreachable" {
			return httpjson.Errorf(http.StatusBadGateway, "%s. Start it, or check LLM_GATEWAY_URL", failure.Message)
		}
		return &httpjson.Error{Status: errorStatus(failure.Status), Message: failure.Message, RetryAfter: failure.RetryAfter}
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		return httpjson.Errorf(errorStatus(refusal.Status), "the manager refused: %s", refusal.Detail)
	}
	if errors.Is(err, client.ErrUnreachable) {
		return httpjson.Errorf(http.StatusBadGateway, "%v. Start it, or check TOOLSERVER_URL", err)
	}
	return &httpjson.Error{Status: http.StatusInternalServerError, Message: err.Error()}
}

func errorStatus(status int) int {
	if status < 400 || status > 599 {
		return http.StatusBadGateway
	}
	return status
}

// queryNumber reads an optional parameter, which is from least to most.
func queryNumber(r *http.Request, name string, fallback, least, most int) (int, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < least || number > most {
		return 0, httpjson.Errorf(http.StatusBadRequest, "%s must be a whole number from %d to %d", name, least, most)
	}
	return number, nil
}
