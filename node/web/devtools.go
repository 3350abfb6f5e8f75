package web

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// devtools speaks Chromium's DevTools protocol over its debugging pipes, to one
// tab and one command at a time.
type devtools struct {
	commands io.Writer
	replies  *os.File
	reader   *bufio.Reader
	// partial is the start of a message that a deadline interrupted.
	partial []byte
	lastID  int
	session string
	// seen holds the events that have come.
	seen map[string]bool
}

// maxMessageBytes allows for a page whose every character is escaped.
const maxMessageBytes = 7 * maxPageBytes

type message struct {
	ID     int
	Method string
	Result json.RawMessage
	Error  *struct{ Message string }
}

type params = map[string]any

func newDevtools(commands io.Writer, replies *os.File) *devtools {
	return &devtools{commands: commands, replies: replies, reader: bufio.NewReader(replies), seen: map[string]bool{}}
}

// call runs a command and decodes its result, unless result is nil.
func (d *devtools) call(method string, parameters params, result any) error {
	id, err := d.send(method, parameters)
	for err == nil {
		var m message
		switch m, err = d.next(); {
		case m.ID != id:
		case m.Error != nil:
			return fmt.Errorf("%s: %s", method, m.Error.Message)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(m.Result, result)
		}
	}
	return err
}

// await says whether an event has come by the time that patience runs out.
func (d *devtools) await(event string, patience time.Duration) bool {
	_ = d.replies.SetReadDeadline(time.Now().Add(patience))
	defer func() { _ = d.replies.SetReadDeadline(time.Time{}) }()
	for !d.seen[event] {
		// Any error but the deadline comes again at the next call.
		if _, err := d.next(); err != nil {
			return false
		}
	}
	return true
}

func (d *devtools) send(method string, parameters params) (id int, err error) {
	d.lastID++
	command := params{"id": d.lastID, "method": method, "params": parameters}
	if d.session != "" {
		command["sessionId"] = d.session
	}
	encoded, err := json.Marshal(command)
	if err == nil {
		_, err = d.commands.Write(append(encoded, 0))
	}
	return d.lastID, err
}

func (d *devtools) next() (m message, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(d.partial) < maxMessageBytes; {
		var piece []byte
		piece, err = d.reader.ReadSlice(0)
		d.partial = append(d.partial, piece...)
	}
	if err != nil {
		return m, err
	}
	err = json.Unmarshal(bytes.TrimSuffix(d.partial, []byte{0}), &m)
	d.partial, d.seen[m.Method] = nil, true
	switch {
	case d.seen["Inspector.targetCrashed"]:
		return message{}, errors.New("the page crashed")
	case m.Method == "Page.javascriptDialogOpening":
		// An alert stops the page until it is answered.
		_, err = d.send("Page.handleJavaScriptDialog", params{"accept": true})
	}
	return m, err
}
