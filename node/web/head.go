package web

import "strings"

// maxComplaintBytes is how much of a program's stderr is kept.
const maxComplaintBytes = 16 << 10

// head keeps the start of a program's output.
type head struct {
	limit int
	kept  []byte
	cut   bool
}

func (h *head) Write(p []byte) (int, error) {
	room := min(len(p), h.limit-len(h.kept))
	h.kept, h.cut = append(h.kept, p[:room]...), h.cut || room < len(p)
	return len(p), nil
}

func (h *head) String() string { return strings.ToValidUTF8(strings.TrimSpace(string(h.kept)), "") }

func (h *head) lastLine() string {
	text := h.String()
	return text[strings.LastIndexByte(text, '\n')+1:]
}
