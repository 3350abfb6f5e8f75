package rapidapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

const maxFileBytes = 256 << 20

// api is what a node is told of an API, and the names that the endpoint knows.
type api struct {
	protocol.CatalogueAPI
	toolName, apiName string
}

// catalogue holds APIs by their short names.
type catalogue map[string]api

func (c catalogue) listing() ([]byte, error) {
	list := make([]protocol.CatalogueAPI, 0, len(c))
	for _, name := range slices.Sorted(maps.Keys(c)) {
		list = append(list, c[name].CatalogueAPI)
	}
	listing, err := httpjson.Marshal(list)
	if len(listing) > protocol.MaxResultBytes {
		return nil, fmt.Errorf("the rapidapi catalogue takes %d bytes, past the limit of %d; remove some of its APIs", len(listing), protocol.MaxResultBytes)
	}
	return listing, err
}

// load reads the first of the two files that exists.
func load(settings Settings, configDir string) (catalogue, error) {
	var absent []string
	for _, path := range []string{settings.InfosFile, settings.RawFile} {
		if path == "" {
			continue
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(configDir, path)
		}
		apis, err := readFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			absent = append(absent, path)
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("the rapidapi catalogue %s: %w", path, err)
		}
		return apis, nil
	}
	return nil, fmt.Errorf("rapidapi.endpoint is set, and there is no catalogue at %s", strings.Join(absent, " or "))
}

func readFile(path string) (catalogue, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(encoding.UTF8Validator)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("it is past the limit of %d bytes", maxFileBytes)
	}
	return parse(content)
}

// parse reads either form, whichever setting named the file.
func parse(content []byte) (catalogue, error) {
	read := parseInfos
	if bytes.HasPrefix(bytes.TrimSpace(content), []byte("[")) {
		read = parseRaw
	}
	apis, err := read(content)
	lineAt := func(offset int64) int { return 1 + bytes.Count(content[:offset], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: not valid JSON: %w", lineAt(syntax.Offset), err)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("line %d: unexpected %s; a catalogue is a list of {category, tool_name, api_list}, or maps names to {category, tool_name, api_name, code}", lineAt(mistyped.Offset), strings.TrimSpace(mistyped.Field+" "+mistyped.Value))
	}
	if err == nil && len(apis) == 0 {
		err = errors.New("it holds no API")
	}
	return apis, err
}

// schemaType maps RapidAPI's types to JSON Schema's. XAgent writes integer for
// every NUMBER, latitudes too.
func schemaType(name string) string {
	switch name = strings.ToLower(strings.TrimSpace(name)); name {
	case "number", "integer":
		return "number"
	case "boolean", "array", "object":
		return name
	default:
		return "string"
	}
}

// addParameter keeps the first of a name, since catalogues repeat some.
func (a *api) addParameter(name, kind, description string, required bool) {
	name = strings.TrimSpace(name)
	if name == "" || slices.ContainsFunc(a.Parameters, func(p protocol.CatalogueParameter) bool { return p.Name == name }) {
		return
	}
	// A type such as "DATE (YYYY-MM-DD)" is the only place that gives the format.
	if _, format, ok := strings.Cut(kind, "("); ok {
		description = "(" + format + " " + description
	}
	a.Parameters = append(a.Parameters, protocol.CatalogueParameter{Name: name, Type: schemaType(kind), Description: oneLine(description), Required: required})
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
