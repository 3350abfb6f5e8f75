package tool

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

// Composite is a result of several values.
type Composite []any

// Binary is a result of bytes. It stands at the top or in a Composite.
type Binary struct {
	MediaType string
	// Name is a base name, or empty.
	Name string
	Data []byte
}

// Failure is an error whose detail is an object. Any other error's text is
// its detail.
type Failure struct{ Detail any }

func (f *Failure) Error() string { return fmt.Sprint(f.Detail) }

// Retry is an error that answers 450 with a follow-up of the tool's own choice.
// Few tools need it: the node does this for any call that outlasts the hold.
type Retry struct {
	NextCalling string
	Arguments   any
	Display     string
}

func (r *Retry) Error() string { return "call " + r.NextCalling + " next" }

// Reply is the status and body that /execute_tool answers with.
type Reply struct {
	Status int
	Body   json.RawMessage
}

// Encode turns what a tool returned into its reply. A value is a Composite, a
// Binary, or anything that encodes as JSON.
func Encode(value any, failure error) Reply {
	status, encode := http.StatusOK, wrap
	if failure != nil {
		var detail any
		status, detail = describe(failure)
		value, encode = map[string]any{"detail": detail}, httpjson.Marshal
	}
	body, err := encode(value)
	if err != nil {
		return Encode(nil, fmt.Errorf("the tool's result is not JSON: %w", err))
	}
	if len(body) > protocol.MaxResultBytes {
		return Encode(nil, fmt.Errorf("the tool's result has %d bytes, past the limit of %d; write it to a file instead", len(body), protocol.MaxResultBytes))
	}
	return Reply{status, body}
}

func describe(err error) (status int, detail any) {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return http.StatusInternalServerError, failure.Detail
	}
	if retry, ok := errors.AsType[*Retry](err); ok {
		arguments, err := json.Marshal(retry.Arguments)
		if err != nil || retry.Arguments == nil {
			arguments = []byte("{}")
		}
		return protocol.StatusPending, protocol.Retry{Type: "retry", NextCalling: retry.NextCalling, Arguments: arguments, Display: retry.Display}
	}
	if refusal, ok := errors.AsType[*httpjson.Error](err); ok {
		if refusal.Problems != nil {
			return refusal.Status, refusal.Problems
		}
		return refusal.Status, err.Error()
	}
	return http.StatusInternalServerError, err.Error()
}

type wrapped struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type,omitempty"`
	Name      string `json:"name,omitempty"`
	Data      any    `json:"data"`
}

func wrap(value any) ([]byte, error) {
	switch value := value.(type) {
	case Binary:
		data := value.Data
		if data == nil {
			data = []byte{}
		}
		return httpjson.Marshal(wrapped{protocol.TypeBinary, cmp.Or(value.MediaType, "application/octet-stream"), value.Name, data})
	case Composite:
		items := make([]json.RawMessage, len(value))
		for i, item := range value {
			var err error
			if items[i], err = wrap(item); err != nil {
				return nil, err
			}
		}
		return httpjson.Marshal(wrapped{Type: protocol.TypeComposite, Data: items})
	}
	encoded, err := httpjson.Marshal(value)
	if err != nil || !bytes.HasPrefix(encoded, []byte("{")) {
		return encoded, err
	}
	return fmt.Appendf(nil, `{"type":%q,"data":%s}`, protocol.TypeSimple, encoded), nil
}
