// Package mcprelay carries MCP between standard streams and a manager. It passes
// messages on as they are, so it serves every version that a node does, and it
// outlives a restart of the manager.
package mcprelay

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

// maxInFlight is above what a node runs at once by default.
const maxInFlight = 1024

type relay struct {
	manager *client.Client
	path    string
	// id tells this client's requests from those of others in the session.
	id      string
	workers sync.WaitGroup

	mu      sync.Mutex
	version string
	aborts  map[string]context.CancelFunc
	running int

	writing sync.Mutex
	out     io.Writer
}

// Run relays each line of in to the manager's path, and the answers to out. It
// returns when ctx ends, or when in has ended and every call has its answer.
func Run(ctx context.Context, manager *client.Client, path string, in io.Reader, out io.Writer) error {
	r := &relay{manager: manager, path: path, id: rand.Text(), aborts: map[string]context.CancelFunc{}, out: out}
	defer r.workers.Wait()
	listening, stopListening := context.WithCancel(ctx)
	defer stopListening()
	// A read of standard input cannot be interrupted, but a read of this pipe can.
	input, feed := io.Pipe()
	go func() {
		_, err := io.Copy(feed, in)
		feed.CloseWithError(err)
	}()
	context.AfterFunc(listening, func() { _ = input.Close() })

	lines := bufio.NewScanner(input)
	lines.Buffer(nil, protocol.MaxBodyBytes)
	for lines.Scan() {
		line := bytes.Clone(bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))))
		var message protocol.MCPMessage
		// A batch or a misshapen message is for the node to judge.
		_ = json.Unmarshal(line, &message)
		switch {
		case len(line) == 0:
		case !json.Valid(line):
			r.refuse(json.RawMessage("null"), jsonrpc.CodeParseError, "the line is not valid JSON")
		case message.Method == protocol.MCPListen:
			r.start(listening, message, line)
		default:
			r.start(ctx, message, line)
		}
	}
	if err := lines.Err(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("reading a message of at most %d bytes: %w", protocol.MaxBodyBytes, err)
	}
	return nil
}

func (r *relay) start(ctx context.Context, message protocol.MCPMessage, line []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running >= maxInFlight && message.Method != protocol.MCPCancelled {
		r.refuse(message.ID, jsonrpc.CodeInternalError, fmt.Sprintf("%d requests are waiting for an answer, which is the limit", r.running))
		return
	}
	ctx, abort := context.WithCancel(ctx)
	// Older versions cancel by the notification, and newer ones by hanging up.
	abortOther := r.aborts[string(message.Params.RequestID)]
	if message.ID != nil {
		r.aborts[string(message.ID)] = abort
	}
	r.running++
	version := cmp.Or(message.Params.Meta.ProtocolVersion, r.version)
	r.workers.Go(func() {
		defer abort()
		if err := r.exchange(ctx, message, version, line); err != nil && ctx.Err() == nil {
			r.refuse(message.ID, jsonrpc.CodeInternalError, err.Error())
		}
		if message.Method == protocol.MCPCancelled && abortOther != nil {
			abortOther()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.running--
		delete(r.aborts, string(message.ID))
	})
}

// refuse answers a request with an error. A notification has no id, and gets none.
func (r *relay) refuse(id json.RawMessage, code int64, reason string) {
	if id == nil {
		return
	}
	if line, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: code, Message: reason}}); err == nil {
		_ = r.write(line)
	}
}

// write puts a message on one line, whatever the sandbox made of it.
func (r *relay) write(message []byte) error {
	var line bytes.Buffer
	if err := json.Compact(&line, message); err != nil {
		return fmt.Errorf("the answer is not MCP, so check the manager's URL: %w", err)
	}
	line.WriteByte('\n')
	r.writing.Lock()
	defer r.writing.Unlock()
	_, err := line.WriteTo(r.out)
	return err
}
