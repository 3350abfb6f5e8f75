package manager

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/toolserver/toolserver/internal/version"
	"github.com/toolserver/toolserver/protocol"
)

// healthPatience is how long /health waits for the first sandbox to list its tools.
const healthPatience = 2 * time.Second

// sessionless has the manager answer a node's route itself when no session is named.
func (m *Manager) sessionless(own func(*gin.Context) (any, error), route nodeRoute) gin.HandlerFunc {
	return func(c *gin.Context) {
		if nodeID(c) == "" || callerOf(c).Tenant == "" {
			answer(own)(c)
		} else {
			m.proxy(c, route)
		}
	}
}

func (m *Manager) health(c *gin.Context) (any, error) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), healthPatience)
	defer cancel()
	builtin, _ := m.sessions.Tools(ctx)
	return protocol.BridgeHealth{Status: "ok", Service: "toolserver", Version: version.String(), Tools: len(builtin.Tools), MCPEndpoint: "/mcp"}, nil
}

func (m *Manager) builtinTools(c *gin.Context) (any, error) {
	return m.sessions.Tools(c.Request.Context())
}

// root sends a browser to the console, and anyone else to their node.
func (m *Manager) root(c *gin.Context) {
	switch {
	case !opensConsole(c.Request) || c.Param("node_id") != "":
		m.proxy(c, nodeRoute{path: "/", repeatable: true})
	case m.settings.ConsoleURL == "":
		c.String(http.StatusOK, "This is ToolServer's manager. `toolserver up` serves a web console too; console_url in manager.yml says where it is.\n")
	default:
		c.Redirect(http.StatusFound, consoleFor(m.settings.ConsoleURL, c.Request.Host))
	}
}

// consoleFor gives a console_url with no host, such as http://:8001, the one that the browser used.
func consoleFor(consoleURL, requestHost string) string {
	console, err := url.Parse(consoleURL)
	if err != nil || console.Hostname() != "" || console.Port() == "" {
		return consoleURL
	}
	console.Host = net.JoinHostPort((&url.URL{Host: requestHost}).Hostname(), console.Port())
	return console.String()
}
