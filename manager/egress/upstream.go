package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/toolserver/toolserver/internal/splice"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// chooseUpstream gives the function that picks a URL's upstream proxy, if any.
func chooseUpstream(settings Settings) (func(*url.URL) (*url.URL, error), error) {
	config, source := httpproxy.FromEnvironment(), "HTTP_PROXY or HTTPS_PROXY"
	if settings.UpstreamProxy != "" {
		config.HTTPProxy, config.HTTPSProxy, source = settings.UpstreamProxy, settings.UpstreamProxy, "egress.upstream_proxy"
	}
	config.NoProxy = cmp.Or(strings.Join(settings.NoProxy, ","), config.NoProxy)
	// httpproxy would go direct on a value that it cannot parse.
	for _, value := range []string{config.HTTPProxy, config.HTTPSProxy} {
		if value == "" {
			continue
		}
		if !strings.Contains(value, "://") {
			value = "http://" + value
		}
		if u, err := url.Parse(value); err != nil || u.Hostname() == "" || defaultPorts[u.Scheme] == "" {
			return nil, fmt.Errorf("%s must be an http, https or socks5 URL, with special characters in its password percent-encoded", source)
		}
	}
	return config.ProxyFunc(), nil
}

// dialer lets x/net/proxy dial through a function.
type dialer func(ctx context.Context, network, address string) (net.Conn, error)

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
}

func (d dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d(ctx, network, address)
}

// dialThrough opens a tunnel to address through an upstream proxy.
func (p *Proxy) dialThrough(ctx context.Context, upstream *url.URL, address string) (net.Conn, error) {
	if strings.HasPrefix(upstream.Scheme, "socks") {
		socks, err := proxy.FromURL(upstream, dialer(p.dial))
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	conn, err := p.dial(ctx, "tcp", hostPort(upstream))
	if err != nil {
		return nil, err
	}
	if upstream.Scheme == "https" {
		config := p.tls.Clone()
		config.ServerName = upstream.Hostname()
		conn = tls.Client(conn, config)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel, err := requestTunnel(conn, upstream.User, address)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
	}
	return tunnel, err
}

func requestTunnel(conn net.Conn, user *url.Userinfo, address string) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	reply, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, errors.New("it gave no HTTP answer")
	}
	if reply.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	return splice.Hijacked{Conn: conn, Reader: reader}, nil
}
