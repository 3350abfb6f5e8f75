package harness

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

// Session starts a session that is released when t ends.
func (s *Server) Session(t T) *client.Session {
	t.Helper()
	return s.SessionWith(t, protocol.SessionRequest{})
}

// SessionWith is Session with a profile, a snapshot or rules.
func (s *Server) SessionWith(t T, req protocol.SessionRequest) *client.Session {
	t.Helper()
	session, err := s.Client.Create(t.Context(), req)
	Must(t, err)
	t.Cleanup(func() { _ = session.Release(context.Background()) })
	return session
}

// Args are a tool's arguments.
type Args = map[string]any

// Call runs a tool to its end. The tool may fail, and the request may not.
func Call(t T, session *client.Session, name string, arguments Args) client.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	result, err := session.Call(ctx, name, arguments)
	Must(t, err)
	return result
}

// Shell runs a command that must succeed, and returns its display.
func Shell(t T, session *client.Session, command string) string {
	t.Helper()
	result := Call(t, session, "shell_command_executor", Args{"command": command})
	var reply struct{ Data struct{ Display string } }
	if result.Status != http.StatusOK || json.Unmarshal(result.Body, &reply) != nil {
		t.Fatalf("%s: %d %s", command, result.Status, result.Body)
	}
	return reply.Data.Display
}
