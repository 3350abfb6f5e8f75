package protocol

// A terminal is a WebSocket at GET /terminal?cols=80&rows=24. Binary frames
// carry raw bytes both ways. Text frames carry a TerminalMessage.

// The types of a TerminalMessage.
const (
	// TerminalResize goes to the node, with Cols and Rows.
	TerminalResize = "resize"
	// TerminalExit is the node's last message when the shell ends, with Code.
	TerminalExit = "exit"
	// TerminalError is the node's last message otherwise, with Message.
	TerminalError = "error"
)

// MaxTerminalFrameBytes bounds a frame in either direction.
const MaxTerminalFrameBytes = 1 << 20

// TerminalMessage is a text frame of a terminal.
type TerminalMessage struct {
	Type    string `json:"type"`
	Cols    uint16 `json:"cols,omitempty"`
	Rows    uint16 `json:"rows,omitempty"`
	Code    *int   `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
}
