package session

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/splice"
	"github.com/toolserver/toolserver/protocol"
)

// DialPort connects to a TCP port in the sandbox.
func (l *Link) DialPort(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, httpjson.Invalid("port", "value_error", fmt.Sprintf("must be from 1 to 65535, not %d", port))
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	conn, err := l.tunnel.Dial(ctx)
	if err != nil {
		return nil, unavailable(errBadNode)
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	fmt.Fprintf(conn, "GET /forward?port=%d HTTP/1.1\r\nHost: node\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", port, protocol.UpgradeTCP)
	head := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	resp, err := http.ReadResponse(head, nil) //nolint:bodyclose // Its body is conn, which is closed or handed on.
	if err != nil {
		return nil, unavailable(errBadNode)
	}
	if resp.StatusCode != http.StatusSwitchingProtocols || !keep() {
		return nil, httpjson.Errorf(http.StatusBadGateway, "nothing listens on port %d in the sandbox", port)
	}
	return splice.Hijacked{Conn: conn, Reader: head}, nil
}
