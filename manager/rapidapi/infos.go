package rapidapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

type info struct {
	Category string `json:"category"`
	// A name with no Latin or Chinese letter is empty here.
	ToolName *string `json:"tool_name"`
	APIName  *string `json:"api_name"`
	Code     string  `json:"code"`
}

// parseInfos reads XAgent's form.
func parseInfos(content []byte) (catalogue, error) {
	var infos map[string]info
	if err := json.Unmarshal(content, &infos); err != nil {
		return nil, err
	}
	apis := make(catalogue, len(infos))
	for _, name := range slices.Sorted(maps.Keys(infos)) {
		entry := infos[name]
		if entry.Category == "" || entry.ToolName == nil || entry.APIName == nil {
			return nil, fmt.Errorf("the API %q needs a category, a tool_name and an api_name", name)
		}
		a := api{toolName: *entry.ToolName, apiName: *entry.APIName}
		a.Name, a.Category = name, strings.TrimSpace(entry.Category)
		if err := a.readDocstring(entry.Code); err != nil {
			return nil, fmt.Errorf("the API %q: %w", name, err)
		}
		apis[name] = a
	}
	return apis, nil
}

// parameterHead matches ":param TYPE NAME:", where the type may have a format
// in brackets and a "?", and the name may have spaces and colons.
var parameterHead = regexp.MustCompile(`(?m)^[ \t]*:param ([^\s?(]*(?: ?\([^)\n]*\))?)(\?)? (.*?):(?:[ \t\r]|$)`)

// readDocstring takes the description and the parameters from Python code,
// which is never run.
func (a *api) readDocstring(code string) error {
	docstring, ok := findDocstring(code)
	if !ok {
		return errors.New("its code has no docstring")
	}
	heads := parameterHead.FindAllStringSubmatch(docstring, -1)
	texts := parameterHead.Split(docstring, -1)
	a.Description = oneLine(texts[0])
	for i, head := range heads {
		a.addParameter(head[3], head[1], texts[i+1], head[2] == "")
	}
	return nil
}

// findDocstring reads to the last closing quotes, since the text between them
// was pasted in unescaped.
func findDocstring(code string) (string, bool) {
	start := strings.IndexAny(code, `'"`)
	if start < 0 {
		return "", false
	}
	quotes := strings.Repeat(code[start:start+1], 3)
	rest, opened := strings.CutPrefix(code[start:], quotes)
	end := strings.LastIndex(rest, quotes)
	if !opened || end < 0 {
		return "", false
	}
	return rest[:end], true
}
