package web

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
)

func isLocalhost(address *url.URL) bool {
	host := strings.ToLower(address.Hostname())
	return host == "localhost" || host == "127.0.0.1" || host == "::1" || host == "0.0.0.0"
}

// servedHere says whether address is that of a server in this sandbox.
func servedHere(ctx context.Context, address *url.URL) bool {
	if !isLocalhost(address) {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), address.Scheme)))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// localTransport reaches the sandbox's own servers as well. Only a URL that the
// caller gave gets it, so that the web cannot redirect to them.
func (w *Web) localTransport() http.RoundTripper {
	return &http.Transport{DisableKeepAlives: true, Proxy: func(r *http.Request) (*url.URL, error) {
		if isLocalhost(r.URL) {
			return nil, nil
		}
		return w.proxy(), nil
	}}
}

// proxy is what the node's own client uses for the outside.
func (w *Web) proxy() *url.URL {
	transport, ok := w.host.Web.Transport.(*http.Transport)
	if !ok || transport.Proxy == nil {
		return nil
	}
	proxy, _ := transport.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: "example.com"}})
	return proxy
}
