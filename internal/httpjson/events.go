package httpjson

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
)

// EventStreamType is the media type of server-sent events.
const EventStreamType = "text/event-stream"

// WantsEvents reports whether the caller asked for server-sent events.
func WantsEvents(r *http.Request) bool {
	return strings.Contains(r.Header.Get("Accept"), EventStreamType)
}

// Events writes server-sent events.
type Events struct{ w http.ResponseWriter }

// StartEvents answers 200 with an event stream.
func StartEvents(w http.ResponseWriter) Events {
	w.Header().Set("Content-Type", EventStreamType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	w.WriteHeader(http.StatusOK)
	return Events{w}
}

// Send writes value as JSON and flushes it. An empty name is left out.
func (e Events) Send(name string, value any) error {
	data, err := Marshal(value)
	if err != nil {
		return err
	}
	return e.SendRaw(name, data)
}

// SendRaw is Send for data of one line that is already encoded.
func (e Events) SendRaw(name string, data []byte) error {
	if name != "" {
		name = "event: " + name + "\n"
	}
	if _, err := fmt.Fprintf(e.w, "%sdata: %s\n\n", name, data); err != nil {
		return err
	}
	return http.NewResponseController(e.w).Flush()
}

// Event is one server-sent event. Data is valid until the next one is read.
type Event struct {
	Name string
	Data []byte
}

// ReadEvents yields the events that Events wrote, each of at most limit bytes.
func ReadEvents(r io.Reader, limit int) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, limit)
		lines.Split(wholeLines())
		var name string
		for lines.Scan() {
			if rest, ok := bytes.CutPrefix(lines.Bytes(), []byte("event: ")); ok {
				name = string(rest)
			} else if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
				if !yield(Event{name, data}, nil) {
					return
				}
				name = ""
			}
		}
		if err := lines.Err(); err != nil {
			yield(Event{}, err)
		}
	}
}

// wholeLines differs from bufio.ScanLines in that a last line with no end is a
// stream that was cut, and that a long line is searched once, not at each read.
func wholeLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if bytes.IndexByte(data[searched:], '\n') >= 0 {
			searched = 0
			return bufio.ScanLines(data, false)
		}
		if searched = len(data); atEOF && len(data) > 0 {
			return 0, nil, io.ErrUnexpectedEOF
		}
		return 0, nil, nil
	}
}
