package rapidapi

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode"

	"github.com/toolserver/toolserver/protocol"
)

type rawTool struct {
	Category    string   `json:"category"`
	Name        string   `json:"tool_name"`
	Description string   `json:"tool_description"`
	APIs        []rawAPI `json:"api_list"`
}

type rawAPI struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Required    []rawParameter `json:"required_parameters"`
	Optional    []rawParameter `json:"optional_parameters"`
}

type rawParameter struct {
	Name        string          `json:"name"`
	Type        string          `json:"type"`
	Description string          `json:"description"`
	Default     json.RawMessage `json:"default"`
}

// parseRaw reads ToolBench's form. Of two APIs with one name, the later stays.
func parseRaw(content []byte) (catalogue, error) {
	var tools []rawTool
	if err := json.Unmarshal(content, &tools); err != nil {
		return nil, err
	}
	apis := catalogue{}
	var repeated []string
	for i, tool := range tools {
		if tool.Name == "" || tool.Category == "" || tool.APIs == nil {
			return nil, fmt.Errorf("tool %d (%q) needs a tool_name, a category and an api_list", i+1, tool.Name)
		}
		for j, raw := range tool.APIs {
			if raw.Name == "" {
				return nil, fmt.Errorf("API %d of the tool %q has no name", j+1, tool.Name)
			}
			converted := raw.convert(tool)
			if _, taken := apis[converted.Name]; taken {
				repeated = append(repeated, converted.Name)
			}
			apis[converted.Name] = converted
		}
	}
	if repeated != nil {
		slog.Warn("some APIs of the rapidapi catalogue share a name, and the last of each is used", "count", len(repeated), "first", repeated[0])
	}
	return apis, nil
}

func (raw rawAPI) convert(tool rawTool) api {
	a := api{toolName: standardName(tool.Name), apiName: standardName(raw.Name)}
	// ToolBench's server knows these under a prefix.
	if slices.Contains([]string{"from", "class", "return", "false", "true", "id", "and"}, a.apiName) {
		a.apiName = "is_" + a.apiName
	}
	a.CatalogueAPI = protocol.CatalogueAPI{
		Name:     "rapi_" + a.toolName + "_" + a.apiName,
		Category: strings.TrimSpace(tool.Category),
		// The API's own words go first, since a long description is cut.
		Description: oneLine(raw.Description + " " + tool.Description),
	}
	for i, p := range slices.Concat(raw.Required, raw.Optional) {
		a.addParameter(p.Name, p.Type, p.describe(), i < len(raw.Required))
	}
	return a
}

func (p rawParameter) describe() string {
	var text string
	if json.Unmarshal(p.Default, &text) != nil {
		text = string(p.Default)
	}
	if text == "" {
		return p.Description
	}
	return p.Description + " defaults to " + text
}

// standardName joins a name's runs of ASCII letters, digits and Chinese with
// underscores, in lower case.
func standardName(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, func(r rune) bool {
		kept := r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || '\u4e00' <= r && r <= '\u9fa5'
		return !kept
	}), "_"))
}
