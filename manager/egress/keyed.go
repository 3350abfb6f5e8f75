package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
)

// ErrRedirected is the error of a keyed call that was sent on to another host.
var ErrRedirected = errors.New("the endpoint redirects to another host, to which no key is sent; set the endpoint to its final address")

// Transport carries the manager's own calls to endpoints that the operator set,
// so the rules do not apply. It honours the upstream proxy and the extra CAs,
// and follows no redirect to another scheme, host or port.
func (p *Proxy) Transport() http.RoundTripper { return p.keyed }

func (p *Proxy) newKeyedTransport() http.RoundTripper {
	transport := p.newTransport()
	transport.ForceAttemptHTTP2 = true
	transport.Proxy = func(r *http.Request) (*url.URL, error) { return p.upstreamFor(r.URL) }
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return p.dial(ctx, network, address)
	}
	return sameOrigin{transport}
}

type sameOrigin struct{ next http.RoundTripper }

func (s sameOrigin) RoundTrip(r *http.Request) (*http.Response, error) {
	if redirect := r.Response; redirect != nil {
		if from := redirect.Request.URL; from.Scheme != r.URL.Scheme || hostPort(from) != hostPort(r.URL) {
			if r.Body != nil {
				_ = r.Body.Close()
			}
			return nil, ErrRedirected
		}
	}
	return s.next.RoundTrip(r)
}
