package manager

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

const (
	maxResultDepth = 8
	maxNameRunes   = 200
)

var errNotAResult = errors.New("it is not a tool's result")

// cleanResult cuts the name of each binary in a reply of /execute_tool to a
// plain file name, since XAgent writes to that path on its own machine.
// Whatever could hold a binary is encoded anew, so that no repeated or escaped
// key can mean one thing to us and another to the client.
func cleanResult(status int, body []byte) ([]byte, error) {
	if status == http.StatusOK {
		return appendClean(nil, bytes.TrimSpace(body), 0)
	}
	if !wraps(body, `{"detail":`) {
		return nil, errNotAResult
	}
	return body, nil
}

// wraps reports whether value is prefix, exactly one JSON value, and a closing brace.
func wraps(value []byte, prefix string) bool {
	inner, opens := bytes.CutPrefix(value, []byte(prefix))
	inner, closes := bytes.CutSuffix(inner, []byte("}"))
	return opens && closes && json.Valid(inner)
}

type wrappedResult struct {
	Type      string          `json:"type"`
	MediaType string          `json:"media_type"`
	Name      string          `json:"name,omitempty"`
	Data      json.RawMessage `json:"data"`
}

func appendClean(out, value []byte, depth int) ([]byte, error) {
	if bare := !bytes.HasPrefix(value, []byte("{")); bare && json.Valid(value) || wraps(value, `{"type":"simple","data":`) {
		if out == nil {
			return value, nil
		}
		return append(out, value...), nil
	}
	var result wrappedResult
	if json.Unmarshal(value, &result) != nil || result.Data == nil {
		return nil, errNotAResult
	}
	switch {
	case result.Type == protocol.TypeBinary && result.Data[0] == '"':
		if result.Name != "" {
			result.Name = plainName(result.Name)
		}
		encoded, err := httpjson.Marshal(result)
		return append(out, encoded...), err
	case result.Type == protocol.TypeComposite && result.Data[0] == '[' && depth < maxResultDepth:
		return appendComposite(out, result.Data, depth)
	default:
		return nil, errNotAResult
	}
}

// appendComposite takes the items one at a time, so that millions of tiny ones cost no more than their text.
func appendComposite(out, list []byte, depth int) ([]byte, error) {
	items := json.NewDecoder(bytes.NewReader(list))
	_, err := items.Token()
	out = append(out, `{"type":"composite","data":[`...)
	var item json.RawMessage
	for err == nil && items.More() {
		if err = items.Decode(&item); err == nil {
			out, err = appendClean(out, item, depth+1)
			out = append(out, ',')
		}
	}
	return append(bytes.TrimSuffix(out, []byte(",")), "]}"...), err
}

// plainName is the last part of a path, as Unix or Windows would split it.
func plainName(name string) string {
	name = name[strings.LastIndexAny(name, `/\:`)+1:]
	name = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return -1
		}
		return r
	}, name)
	if name = fmt.Sprintf("%.*s", maxNameRunes, name); strings.Trim(name, ". ") == "" {
		return "file"
	}
	return name
}
