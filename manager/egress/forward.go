package egress

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

type routeKey struct{}

// newForwardingTransport dials only the route in a request's context.
func (p *Proxy) newForwardingTransport() *http.Transport {
	transport := p.newTransport()
	transport.DisableCompression = true
	// A proxy that takes names gets plain requests whole: many refuse CONNECT to port 80.
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		if way := r.Context().Value(routeKey{}).(route); way.byName {
			return way.upstream, nil
		}
		return nil, nil
	}
	transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		way := ctx.Value(routeKey{}).(route)
		if way.byName {
			return p.dial(ctx, network, hostPort(way.upstream))
		}
		return p.open(ctx, way)
	}
	return transport
}

// forward serves a request for a whole URL.
func (h *handler) forward(w http.ResponseWriter, r *http.Request, way route, x *exchange) error {
	if r.Method == http.MethodTrace {
		return httpjson.Errorf(http.StatusMethodNotAllowed, "TRACE is refused, because it could echo an upstream proxy's password")
	}
	var failure error
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), routeKey{}, way))
	defer cancel()
	proxy := httputil.ReverseProxy{
		Transport:  h.transport,
		BufferPool: &buffers,
		ErrorLog:   slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		Rewrite: func(request *httputil.ProxyRequest) {
			// Undo what suits only a reverse proxy.
			request.Out.URL.RawQuery = r.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := r.Header[name]; ok {
					request.Out.Header[name] = values
				}
			}
			if request.Out.Body != nil {
				request.Out.Body = counted{request.Out.Body, &x.sent}
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			if reply.StatusCode == http.StatusProxyAuthRequired && way.byName {
				return errors.New("it answered 407 Proxy Authentication Required")
			}
			reply.Header.Del(protocol.EgressErrorHeader)
			if reply.Header["Content-Type"] == nil {
				// Keep the server from guessing one.
				w.Header()["Content-Type"] = nil
			}
			if reply.StatusCode != http.StatusSwitchingProtocols {
				reply.Body = counted{reply.Body, &x.received}
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = way.failure(err) },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
	return failure
}
