package manager

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/manager/session"
	"github.com/toolserver/toolserver/protocol"
)

// previewPattern is PORT-TOKEN. The token is the sandbox's id and a MAC of the
// port under the node_id: any manager can check it, and it opens nothing else.
var previewPattern = regexp.MustCompile(`^([0-9]{1,5})-([0-9a-f]{24})[0-9a-f]{32}$`)

func previewLabelOf(record session.Record, port int) string {
	mac := hmac.New(sha256.New, []byte(record.NodeID))
	fmt.Fprintf(mac, "preview %d", port)
	return fmt.Sprintf("%d-%s%.16x", port, record.ID, mac.Sum(nil))
}

func (m *Manager) createPreview(c *gin.Context) (any, error) {
	var preview protocol.Preview
	if err := readStrictly(c, &preview); err != nil {
		return nil, err
	}
	conn, record, err := m.dialPort(c.Request.Context(), callerOf(c), nodeID(c), preview.Port)
	if err != nil {
		return nil, err
	}
	_ = conn.Close()
	address := m.settings.Previews
	address.Host = previewLabelOf(record, preview.Port) + "." + address.Host
	return protocol.Preview{Port: preview.Port, URL: address.String()}, nil
}

// previewLabel reports whether host is a preview's, and gives its first label.
func (m *Manager) previewLabel(host string) (string, bool) {
	label, domain, _ := strings.Cut(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	return label, domain == m.settings.Previews.Hostname() && previewPattern.MatchString(label)
}

// servePreview carries a browser's request to a server in a sandbox. The
// host name is its credential, and no route of the API exists on it.
func (m *Manager) servePreview(w http.ResponseWriter, r *http.Request, label string) {
	parts := previewPattern.FindStringSubmatch(label)
	port, _ := strconv.Atoi(parts[1])
	record, err := m.sessions.ByID(r.Context(), parts[2])
	if errors.As(err, new(session.UnknownError)) || err == nil && !hmac.Equal([]byte(label), []byte(previewLabelOf(record, port))) {
		err = httpjson.Errorf(http.StatusNotFound, "there is no such preview: its session was released, or its address is mistyped")
	}
	if err != nil {
		httpjson.WriteError(w, err)
		return
	}
	local := "localhost:" + parts[1]
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			// Development servers refuse host names that they do not know, and origins that differ from their host.
			p.SetURL(&url.URL{Scheme: "http", Host: local})
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			if origin, err := url.Parse(p.In.Header.Get("Origin")); err == nil && origin.Host == p.In.Host {
				p.Out.Header.Set("Origin", "http://"+local)
			}
		},
		Transport: &http.Transport{
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				conn, _, err := m.dialPort(ctx, auth.Anyone, record.NodeID, port)
				return conn, err
			},
		},
		ModifyResponse: func(resp *http.Response) error {
			confine(resp.Header, local)
			return nil
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			// The cause may hold the node_id, which a preview's viewer must not learn.
			http.Error(w, fmt.Sprintf("Nothing answers on port %d of the sandbox: the server has ended, or the session is closed.", port), http.StatusBadGateway)
		},
	}
	proxy.ServeHTTP(w, r)
}

// confine keeps a preview's reply to its own host.
func confine(header http.Header, local string) {
	header.Set("Referrer-Policy", "same-origin")
	if target, err := url.Parse(header.Get("Location")); err == nil && target.Host == local {
		header.Set("Location", (&url.URL{Path: "/" + strings.TrimLeft(target.Path, "/"), RawQuery: target.RawQuery, Fragment: target.Fragment}).String())
	}
	lines := header.Values("Set-Cookie")
	header.Del("Set-Cookie")
	for _, line := range lines {
		if cookie, err := http.ParseSetCookie(line); err == nil {
			cookie.Domain = ""
			header.Add("Set-Cookie", cookie.String())
		}
	}
}

// dialPort connects to a port in the caller's sandbox.
func (m *Manager) dialPort(ctx context.Context, caller auth.Caller, nodeID string, port int) (net.Conn, session.Record, error) {
	link, err := m.sessions.Connect(ctx, caller, nodeID, session.WakeIdle)
	if err != nil {
		return nil, session.Record{}, err
	}
	conn, err := link.DialPort(ctx, port)
	return conn, link.Record(), err
}
