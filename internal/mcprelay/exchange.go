package mcprelay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// maxAnswerBytes leaves room for a result's JSON to be quoted as text.
const maxAnswerBytes = 2 * protocol.MaxResultBytes

var errBrokeOff = errors.New("the connection to the manager broke off before the answer; the call may have run")

// answer is what the relay reads of a message from the node.
type answer struct {
	JSONRPC string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  struct {
		ProtocolVersion string `json:"protocolVersion"`
	} `json:"result"`
}

// exchange posts one message, and writes what comes back.
func (r *relay) exchange(ctx context.Context, message protocol.MCPMessage, version string, line []byte) error {
	response, err := r.manager.Do(ctx, http.MethodPost, r.path, r.header(message, version), bytes.NewReader(line))
	if errors.Is(err, client.ErrUnreachable) {
		return fmt.Errorf("%w; start it with `toolserver up`, or name another with --url", err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if strings.HasPrefix(response.Header.Get("Content-Type"), httpjson.EventStreamType) {
		return r.passEvents(response.Body)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return errBrokeOff
	}
	var got answer
	_ = json.Unmarshal(body, &got)
	switch {
	case response.StatusCode == http.StatusAccepted:
		return nil
	case got.JSONRPC == "" && (response.StatusCode != http.StatusOK || message.ID != nil):
		return fmt.Errorf("the manager answered %d: %.1000s", response.StatusCode, protocol.Parts(response.StatusCode, body)[0].Text)
	case message.Method == protocol.MCPInitialize:
		r.mu.Lock()
		r.version = got.Result.ProtocolVersion
		r.mu.Unlock()
	}
	return r.write(body)
}

func (r *relay) header(message protocol.MCPMessage, version string) http.Header {
	header := http.Header{}
	for name, value := range map[string]string{
		"Content-Type":            "application/json",
		"Accept":                  "application/json, " + httpjson.EventStreamType,
		protocol.HeaderMCPSession: r.id,
		"Mcp-Protocol-Version":    version,
		"Mcp-Method":              message.Method,
		"Mcp-Name":                message.Params.Name,
	} {
		if value != "" {
			header.Set(name, value)
		}
	}
	return header
}

func (r *relay) passEvents(stream io.Reader) error {
	ending := errBrokeOff
	for event, err := range httpjson.ReadEvents(stream, maxAnswerBytes) {
		var got answer
		if err != nil || !json.Valid(event.Data) {
			break
		}
		if err := r.write(event.Data); err != nil {
			return err
		}
		if _ = json.Unmarshal(event.Data, &got); got.ID != nil {
			ending = nil
		}
	}
	return ending
}
