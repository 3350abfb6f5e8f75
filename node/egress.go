package node

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/toolserver/toolserver/internal/splice"
	"github.com/toolserver/toolserver/internal/tunnel"
	"github.com/toolserver/toolserver/protocol"
)

const (
	proxyAddress = "127.0.0.1:3128"
	// managerPatience is how long egress waits for a manager to come back.
	managerPatience = 30 * time.Second
	// spareStreams are left for the node's own requests to the manager.
	spareStreams = 16
)

// egressProxy is the sandbox's HTTP proxy. It only carries bytes: the manager
// reads the requests and judges them.
type egressProxy struct{ net.Listener }

// startProxy listens, and points this process and its children at the proxy.
func (n *Node) startProxy() (egressProxy, error) {
	listener, err := net.Listen("tcp", proxyAddress)
	if err != nil {
		// Sandboxes on the host's network share their loopback.
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return egressProxy{}, fmt.Errorf("listening for egress: %w", err)
		}
	}
	address := "http://" + listener.Addr().String()
	for name, value := range map[string]string{"http_proxy": address, "https_proxy": address, "no_proxy": "localhost,127.0.0.1,::1"} {
		_ = os.Setenv(name, value)
		_ = os.Setenv(strings.ToUpper(name), value)
	}
	_ = os.Setenv("NODE_USE_ENV_PROXY", "1")
	go n.carryEgress(listener)
	return egressProxy{listener}, nil
}

// carryEgress runs until the listener closes. Connections past the tunnel's
// limit wait in its backlog.
func (n *Node) carryEgress(listener net.Listener) {
	slots := make(chan struct{}, tunnel.MaxEgressStreams-spareStreams)
	for {
		slots <- struct{}{}
		local, err := accept(listener)
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			remote, err := n.dialManager(context.Background())
			if err != nil {
				_, _ = fmt.Fprintf(local, "HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n%s: %v\r\n\r\n%[2]v\n", protocol.EgressErrorHeader, err)
				_ = local.Close()
				return
			}
			splice.Join(local, remote)
		}()
	}
}

func (p egressProxy) client() *http.Client {
	return &http.Client{Transport: &http.Transport{
		Proxy:             http.ProxyURL(&url.URL{Scheme: "http", Host: p.Addr().String()}),
		ForceAttemptHTTP2: true,
		MaxIdleConns:      8,
		IdleConnTimeout:   30 * time.Second,
	}}
}

// managerClient keeps no stream, since the tunnel under one may be gone by the next request.
func (n *Node) managerClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return n.dialManager(ctx) },
		DisableKeepAlives: true,
	}}
}
