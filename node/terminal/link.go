package terminal

import (
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/toolserver/toolserver/protocol"
)

const (
	// pingInterval keeps proxies from closing a quiet terminal, and finds a dead one.
	pingInterval = 20 * time.Second
	// closeWait bounds the wait for the user's side to take the last message.
	closeWait = 5 * time.Second
)

type frame struct {
	kind int
	data []byte
}

// link is the user's side of a terminal.
type link struct {
	conn   *websocket.Conn
	frames chan frame
	// gone is closed when the user has left.
	gone    chan struct{}
	leave   func()
	workers sync.WaitGroup
}

func newLink(conn *websocket.Conn) *link {
	l := &link{conn: conn, frames: make(chan frame), gone: make(chan struct{})}
	l.leave = sync.OnceFunc(func() { close(l.gone); _ = conn.Close() })
	l.workers.Go(l.receive)
	l.workers.Go(l.ping)
	return l
}

func (l *link) receive() {
	defer close(l.frames)
	defer l.leave()
	for {
		kind, data, err := l.conn.ReadMessage()
		if err != nil {
			return
		}
		l.frames <- frame{kind, data}
	}
}

func (l *link) ping() {
	for {
		select {
		case <-l.gone:
			return
		case <-time.After(pingInterval):
			if l.conn.WriteControl(websocket.PingMessage, nil, time.Time{}) != nil {
				l.leave()
			}
		}
	}
}

// end sends the last message, and waits for the user to close: closing first,
// with input unread, could reset the connection and lose the message.
func (l *link) end(code int, failure error) {
	defer time.AfterFunc(closeWait, l.leave).Stop()
	last := protocol.TerminalMessage{Type: protocol.TerminalExit, Code: &code}
	if failure != nil {
		last = protocol.TerminalMessage{Type: protocol.TerminalError, Message: failure.Error()}
	}
	_ = l.conn.WriteJSON(last)
	_ = l.conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
	for range l.frames { //nolint:revive // the input has nowhere to go
	}
	l.workers.Wait()
}
