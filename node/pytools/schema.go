package pytools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolserver/toolserver/internal/httpjson"
)

// definition is what a worker finds under @toolwrapper().
type definition struct {
	Name      string     `json:"name"`
	Doc       string     `json:"doc"`
	IsClass   bool       `json:"is_class"`
	Hidden    bool       `json:"hidden"`
	Functions []function `json:"functions"`
}

type function struct {
	Name       string      `json:"name"`
	Doc        string      `json:"doc"`
	Parameters []parameter `json:"parameters"`
	// TakesAny is set by **kwargs.
	TakesAny bool `json:"takes_any"`
}

type parameter struct {
	Name     string            `json:"name"`
	Hint     jsonschema.Schema `json:"hint"`
	Optional bool              `json:"optional"`
}

// describe joins a function's signature and its docstring.
func (f function) describe() (description string, schema *jsonschema.Schema) {
	doc := parseDocstring(f.Doc)
	schema = &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	add := func(p parameter, said docParam) {
		property := &p.Hint
		if typed := schemaOfKind(said.kind); typed.Type != "" && (typed.Type != property.Type || property.Items == nil && typed.Items != nil) {
			property = typed
		}
		property.Description = said.description
		spellOut(property)
		schema.Properties[p.Name], schema.PropertyOrder = property, append(schema.PropertyOrder, p.Name)
		if !p.Optional && !said.optional {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	documented := map[string]docParam{}
	for _, said := range doc.params {
		documented[said.name] = *said
	}
	for _, p := range f.Parameters {
		add(p, documented[p.Name])
	}
	if f.TakesAny {
		schema.AdditionalProperties = &jsonschema.Schema{}
		for _, said := range doc.params {
			if schema.Properties[said.name] == nil && said.name != "kwargs" {
				add(parameter{Name: said.name}, *said)
			}
		}
	}
	return cmp.Or(doc.description, f.Name), schema
}

// schemaOfKind reads a docstring's type, by its JSON name or its Python name.
func schemaOfKind(kind string) *jsonschema.Schema {
	outer, inner, _ := strings.Cut(kind, "[")
	schema := &jsonschema.Schema{Type: jsonType(outer)}
	if items := jsonType(strings.TrimSuffix(inner, "]")); schema.Type == "array" && items != "" {
		schema.Items = &jsonschema.Schema{Type: items}
	} else if inner == "]" { // string[]
		return &jsonschema.Schema{Type: "array", Items: schema}
	}
	return schema
}

func jsonType(name string) string {
	switch name {
	case "string", "str":
		return "string"
	case "integer", "int":
		return "integer"
	case "number", "float":
		return "number"
	case "boolean", "bool":
		return "boolean"
	case "array", "list", "tuple", "set":
		return "array"
	case "object", "dict":
		return "object"
	}
	return ""
}

// spellOut avoids an array without items, and an empty schema, which would be
// written as true. Model providers refuse both.
func spellOut(schema *jsonschema.Schema) {
	if schema.Type == "" && schema.Description == "" {
		schema.Description = "Any value."
	}
	if schema.Type == "array" {
		schema.Items = cmp.Or(schema.Items, &jsonschema.Schema{})
		spellOut(schema.Items)
	}
}

// checkChoices holds arguments to what the registry's own check leaves out:
// a Literal's or an Enum's values, and the types of a list's items.
func checkChoices(schema *jsonschema.Schema, arguments json.RawMessage) error {
	var given map[string]any
	if err := json.Unmarshal(arguments, &given); err != nil {
		return httpjson.Invalid("arguments", "type_error", err.Error())
	}
	for name, property := range schema.Properties {
		if value, ok := given[name]; ok && (property.Enum != nil || property.Items != nil) {
			resolved, err := property.Resolve(nil)
			if err == nil {
				err = resolved.Validate(value)
			}
			if err != nil {
				refusal := httpjson.Invalid(name, "value_error", fmt.Sprintf("%.500v", strings.TrimPrefix(err.Error(), "validating root: ")))
				refusal.Problems[0].Loc = []any{"body", "arguments", name}
				return refusal
			}
		}
	}
	return nil
}
