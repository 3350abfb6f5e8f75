package tool

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/nearest"
	"github.com/toolserver/toolserver/protocol"
)

// maxProblems bounds the detail of one 422.
const maxProblems = 20

// Validate checks the names and types of arguments, and returns them without
// the nulls, which mean absent. Its error is a 422 that names each fault.
func (t *Tool) Validate(arguments json.RawMessage) (json.RawMessage, error) {
	var given map[string]json.RawMessage
	if len(arguments) > 0 && json.Unmarshal(arguments, &given) != nil {
		return nil, httpjson.Invalid("arguments", "type_error", "expected an object")
	}
	schema := t.Parameters()
	valid := make(map[string]json.RawMessage, len(given))
	var problems []protocol.Problem
	var messages []string
	report := func(name, kind, message string) {
		if len(problems) < maxProblems {
			name = fmt.Sprintf("%.200s", name)
			problems = append(problems, protocol.Problem{Loc: []any{"body", "arguments", name}, Msg: message, Type: kind})
			messages = append(messages, name+": "+message)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, property := given[name], schema.Properties[name]
		switch {
		case len(problems) == maxProblems:
		case property == nil && schema.AdditionalProperties != nil:
			valid[name] = value
		case property == nil:
			report(name, "extra_forbidden", unknownArgument(name, schema))
		case typeOf(value) != "null":
			var err error
			if valid[name], err = conform(value, property); err != nil {
				report(name, "type_error", err.Error())
			}
		}
	}
	for _, name := range schema.Required {
		if _, ok := valid[name]; !ok {
			report(name, "missing", "this argument is required")
		}
	}
	if problems != nil {
		return nil, &httpjson.Error{Status: http.StatusUnprocessableEntity, Message: strings.Join(messages, "; "), Problems: problems}
	}
	return httpjson.Marshal(valid)
}

// inArguments corrects the place of a fault that only decoding finds, such as
// a list's mistyped item.
func inArguments(err error) error {
	if refusal, ok := errors.AsType[*httpjson.Error](err); ok {
		for i, problem := range refusal.Problems {
			refusal.Problems[i].Loc = slices.Insert(problem.Loc, 1, any("arguments"))
		}
	}
	return err
}

func unknownArgument(name string, schema *jsonschema.Schema) string {
	known := slices.Collect(maps.Keys(schema.Properties))
	if len(known) == 0 {
		return "unknown argument; this tool takes none"
	}
	return "unknown argument; this tool takes " + strings.Join(nearest.Names(name, known, len(known)), ", ")
}

// conform returns value if it has the schema's type, with 2.0 written as 2
// where an integer is wanted.
func conform(value json.RawMessage, schema *jsonschema.Schema) (json.RawMessage, error) {
	got := typeOf(value)
	if schema.Type == "integer" && got == "number" {
		if !strings.ContainsAny(string(value), ".eE") {
			return value, nil
		}
		if number, err := strconv.ParseFloat(string(value), 64); err == nil && number == math.Trunc(number) {
			return strconv.AppendFloat(nil, number, 'f', 0, 64), nil
		}
	}
	if schema.Type != "" && schema.Type != got {
		return nil, fmt.Errorf("expected %s, got %s", schema.Type, got)
	}
	return value, nil
}

func typeOf(value json.RawMessage) string {
	switch value[0] {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	default:
		return "number"
	}
}
