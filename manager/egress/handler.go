package egress

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// Event is a request or a tunnel that has ended. It leaves out the path and the
// query, which may hold the agent's secrets.
type Event struct {
	Method string
	// Host is a valid name or an address, or empty for a malformed request.
	Host string
	Port int
	// Refused means that a rule or a limit stopped it.
	Refused bool
	// Error is what the sandbox was told, or empty.
	Error string
	// Sent and Received count the bytes of bodies or of the tunnel, as the
	// sandbox sees them.
	Sent, Received int64
	Duration       time.Duration
}

// Handler serves one session's CONNECT and absolute-URI requests. Make one for
// each session, since it holds the session's limit and its idle connections.
// observe may be nil, and is called from many goroutines.
func (p *Proxy) Handler(profile Rules, session protocol.EgressRules, observe func(Event)) http.Handler {
	h := &handler{proxy: p, observe: observe, slots: make(chan struct{}, p.maxConnections), transport: p.newForwardingTransport()}
	h.rules, h.badRules = p.policyOf(profile, session)
	return h
}

type handler struct {
	proxy     *Proxy
	rules     policy
	badRules  error
	observe   func(Event)
	slots     chan struct{}
	transport *http.Transport
}

// exchange is one request on its way.
type exchange struct {
	target         target
	sent, received atomic.Int64
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var x exchange
	event, start := Event{Method: fmt.Sprintf("%.16s", r.Method)}, time.Now()
	// Deferred, because a body that breaks off ends the handler with a panic.
	defer func() {
		if x.target.port != 0 {
			event.Host, event.Port = x.target.host(), int(x.target.port)
		}
		event.Sent, event.Received, event.Duration = x.sent.Load(), x.received.Load(), time.Since(start)
		if h.observe != nil {
			h.observe(event)
		}
	}()
	if err := h.serve(w, r, &x); err != nil {
		status := http.StatusBadGateway
		if refusal, ok := errors.AsType[*httpjson.Error](err); ok {
			status = refusal.Status
		}
		event.Refused, event.Error = status < http.StatusInternalServerError, printable(err.Error())
		writeRefusal(w, status, event.Error)
	}
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request, x *exchange) error {
	if h.badRules != nil {
		return refuse("%v", h.badRules)
	}
	address, scheme, carry := hostPort(r.URL), r.URL.Scheme, h.forward
	if r.Method == http.MethodConnect {
		address, scheme, carry = r.URL.Host, "https", h.tunnel
	} else if scheme != "http" && scheme != "https" {
		return httpjson.Errorf(http.StatusBadRequest, "this proxy takes CONNECT, and whole http and https URLs")
	}
	var err error
	if x.target, err = parseTarget(address); err != nil {
		return httpjson.Errorf(http.StatusBadRequest, "%v", err)
	}
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	default:
		return httpjson.Errorf(http.StatusTooManyRequests, "this sandbox has %d connections open, which is egress.max_connections; close some", cap(h.slots))
	}
	way, err := h.proxy.plan(r.Context(), h.rules, scheme, x.target)
	if err != nil {
		return err
	}
	return carry(w, r, way, x)
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
}

// writeRefusal puts the reason in the status line too, which is all that pip,
// apt and most libraries show of a proxy's reply.
func writeRefusal(w http.ResponseWriter, status int, reason string) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		w.Header().Set(protocol.EgressErrorHeader, reason)
		http.Error(w, reason, status)
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\n%s: %[2]s\r\nContent-Type: text/plain\r\nContent-Length: %[4]d\r\nConnection: close\r\n\r\n%[2]s\n",
		status, reason, protocol.EgressErrorHeader, len(reason)+1)
}
