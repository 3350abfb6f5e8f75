package node

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/node/calls"
	"github.com/toolserver/toolserver/node/rapidapi"
	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/protocol"
)

// api is a started node's routes and the tools behind them.
type api struct {
	host     tool.Host
	calls    *calls.Calls
	families []any
	proxy    io.Closer
	mux      *http.ServeMux
	activity activity
}

func newAPI(host tool.Host, proxy io.Closer) (*api, error) {
	a := &api{host: host, calls: calls.New(host), proxy: proxy, mux: http.NewServeMux()}
	a.activity.touch()
	a.families = families(host, a.calls)
	if host.Settings.Services.RapidAPI {
		host.Registry.SetCatalogue(rapidapi.New(host))
	}
	for _, family := range those[interface{ Tools() []*tool.Tool }](a.families) {
		if err := host.Registry.Add(family.Tools()...); err != nil {
			return nil, err
		}
	}
	for _, family := range those[interface{ Routes(mux *http.ServeMux) }](a.families) {
		family.Routes(a.mux)
	}
	a.mux.Handle("/{$}", httpjson.Handler(func(*http.Request) (any, error) {
		return map[string]string{"message": "Hello World"}, nil
	}))
	a.mux.Handle("POST /get_available_tools", httpjson.Handler(a.availableTools))
	a.mux.Handle("POST /get_json_schema_for_tools", httpjson.Handler(a.toolSchemas))
	a.mux.Handle("POST /get_json_schema_for_envs", httpjson.Handler(a.envSchemas))
	a.mux.HandleFunc("POST /execute_tool", a.executeTool)
	a.mux.HandleFunc("GET /forward", forward)
	a.mux.Handle("POST "+protocol.CheckPath, httpjson.Handler(a.check))
	a.mux.Handle("POST "+protocol.WarmPath, httpjson.Handler(a.warm))
	a.mux.Handle("GET "+protocol.RoomPath, httpjson.Handler(room))
	return a, nil
}

// those picks the families that are a T.
func those[T any](families []any) []T {
	var picked []T
	for _, family := range families {
		if match, ok := family.(T); ok {
			picked = append(picked, match)
		}
	}
	return picked
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != protocol.CheckPath && !protocol.IsPassive(r.URL.Path, r.Header) {
		if !a.activity.enter() {
			w.Header().Set(protocol.HeaderStopping, "true")
			httpjson.WriteError(w, httpjson.Errorf(http.StatusServiceUnavailable, "the session is closing because it was idle"))
			return
		}
		defer a.activity.leave()
	}
	a.mux.ServeHTTP(w, r)
}

func (a *api) warm(r *http.Request) (any, error) {
	for _, family := range those[interface{ Warm(ctx context.Context) }](a.families) {
		family.Warm(r.Context())
	}
	return "warm", nil
}

func (a *api) close() error {
	var failures []error
	for _, family := range those[io.Closer](a.families) {
		failures = append(failures, family.Close())
	}
	return errors.Join(append(failures, a.proxy.Close())...)
}
