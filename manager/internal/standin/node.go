package standin

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/tunnel"
	"github.com/toolserver/toolserver/protocol"
)

// WritePath, like any route that is not the manager's own, makes the file ?name=,
// after the time ?takes= if that is set.
const WritePath = "/execute_tool"

// Node is one run of a sandbox. It agrees to stop as a real node does.
type Node struct {
	// ID is the sandbox's.
	ID string

	// The engine's lock guards the rest.
	engine   *Engine
	conns    []net.Conn
	newest   tunnel.Tunnel
	requests int
	used     time.Time
	stopping bool
}

func newNode(engine *Engine, id string) *Node { return &Node{ID: id, engine: engine, used: time.Now()} }

func (n *Node) locked(work func()) {
	n.engine.mu.Lock()
	defer n.engine.mu.Unlock()
	work()
}

func (n *Node) accept() net.Conn {
	near, far := net.Pipe()
	n.conns = append(n.conns, far)
	// It fails only on bad constants.
	opened, _ := tunnel.ToManager(far)
	n.newest = opened
	go func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		server := http.Server{Handler: n, BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: log.New(io.Discard, "", 0)}
		_ = server.Serve(opened)
	}()
	return near
}

func (n *Node) end() {
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	n.conns = nil
}

// Cut breaks the node's tunnels, and leaves it running. A nil node has none.
func (n *Node) Cut() {
	if n != nil {
		n.locked(n.end)
	}
}

// Tunnel is the node's end of its newest one.
func (n *Node) Tunnel() (newest tunnel.Tunnel) {
	n.locked(func() { newest = n.newest })
	return newest
}

func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var override Override
	var room protocol.Room
	n.locked(func() { override, room = n.engine.override, n.engine.room })
	if override != nil && override(n, w, r) {
		return
	}
	var answer any
	switch r.URL.Path {
	case protocol.HelloPath:
		answer = protocol.Welcome{Version: protocol.TunnelVersion}
	case protocol.WarmPath:
		answer = "warm"
	case protocol.RoomPath:
		answer = room
	case protocol.CheckPath:
		answer = n.check(r)
	case "/tools":
		answer = protocol.BridgeTools{Tools: []protocol.BridgeTool{{Name: "write"}}}
	default:
		n.write(w, r)
		return
	}
	httpjson.Write(w, http.StatusOK, answer)
}

func (n *Node) check(r *http.Request) (health protocol.Health) {
	var check protocol.Check
	_ = httpjson.Read(r, protocol.MaxBodyBytes, &check)
	n.locked(func() {
		n.stopping = n.stopping || n.requests == 0 && check.StopIfIdle > 0 && time.Since(n.used) >= check.StopIfIdle.Duration()
		health.Stopping = n.stopping
	})
	return health
}

func (n *Node) write(w http.ResponseWriter, r *http.Request) {
	var stopping bool
	n.locked(func() { stopping, n.requests = n.stopping, n.requests+1 })
	defer n.locked(func() { n.used, n.requests = time.Now(), n.requests-1 })
	if stopping {
		w.Header().Set(protocol.HeaderStopping, "true")
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	takes, _ := time.ParseDuration(r.URL.Query().Get("takes"))
	select {
	case <-time.After(takes):
	case <-r.Context().Done():
		return
	}
	_ = n.engine.with(n.ID, func(b *box) {
		if b.node == n {
			b.files = append(b.files, r.URL.Query().Get("name"))
		}
	})
	httpjson.Write(w, http.StatusOK, "written")
}
