// Package rapidapi offers the manager's RapidAPI catalogue as hidden tools.
package rapidapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolserver/toolserver/node/output"
	"github.com/toolserver/toolserver/node/tool"
	"github.com/toolserver/toolserver/protocol"
)

var env = &tool.Env{
	Name:        "RapidAPIEnv",
	Description: "Web APIs from RapidAPI. They are too many to list: retrieve the ones that fit a question.",
}

// Catalogue is a tool.Catalogue that is fetched when it is first needed.
type Catalogue struct {
	manager     *http.Client
	outputBytes int
	// loading guards tools, and unlike a mutex lets a waiter give up.
	loading chan struct{}
	tools   []*tool.Tool
}

// New makes the catalogue, for Registry.SetCatalogue.
func New(host tool.Host) *Catalogue {
	return &Catalogue{manager: host.Manager, outputBytes: host.Settings.Limits.OutputBytes, loading: make(chan struct{}, 1)}
}

// Env is RapidAPIEnv.
func (*Catalogue) Env() *tool.Env { return env }

// Tools gives the same list every time. A fetch that failed is tried again.
func (c *Catalogue) Tools(ctx context.Context) ([]*tool.Tool, error) {
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c.tools != nil {
		return c.tools, nil
	}
	var apis []protocol.CatalogueAPI
	listing, err := c.ask(ctx, http.MethodGet, protocol.CataloguePath, nil)
	if err == nil {
		err = json.Unmarshal(listing, &apis)
	}
	if err != nil {
		return nil, fmt.Errorf("fetching the RapidAPI catalogue: %w", err)
	}
	c.tools = make([]*tool.Tool, len(apis))
	for i := range apis {
		c.tools[i] = c.newTool(&apis[i])
	}
	return c.tools, nil
}

func (c *Catalogue) newTool(api *protocol.CatalogueAPI) *tool.Tool {
	return &tool.Tool{
		Spec: tool.Spec{
			Name:        api.Name,
			Env:         env,
			Description: api.Description,
			Category:    api.Category,
			Hidden:      true,
			Timeout:     protocol.CatalogueTimeout.Duration(),
		},
		// A schema takes a kilobyte for each parameter, so none is kept.
		Parameters: func() *jsonschema.Schema { return schemaOf(api) },
		Run: func(ctx context.Context, arguments json.RawMessage) (any, error) {
			return c.call(ctx, api.Name, arguments)
		},
	}
}

func schemaOf(api *protocol.CatalogueAPI) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", Properties: make(map[string]*jsonschema.Schema, len(api.Parameters))}
	for _, p := range api.Parameters {
		property := &jsonschema.Schema{Type: p.Type, Description: p.Description}
		if p.Type == "array" {
			// Models refuse an array that says nothing of its items.
			property.Items = &jsonschema.Schema{Type: "string"}
		}
		schema.Properties[p.Name] = property
		schema.PropertyOrder = append(schema.PropertyOrder, p.Name)
		if p.Required {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	return schema
}

func (c *Catalogue) call(ctx context.Context, name string, arguments json.RawMessage) (any, error) {
	call := protocol.CatalogueCall{Name: name}
	if err := json.Unmarshal(arguments, &call.Arguments); err != nil {
		return nil, err
	}
	body, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	reply, err := c.ask(ctx, http.MethodPost, protocol.CatalogueCallPath, body)
	if err != nil {
		return nil, err
	}
	if len(reply) > c.outputBytes {
		return output.Cut(string(reply), c.outputBytes, "Ask the API for less."), nil
	}
	return json.RawMessage(reply), nil
}

// ask gives the body of the manager's 200, or its detail as an error.
func (c *Catalogue) ask(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, tool.ManagerURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.manager.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, protocol.MaxResultBytes))
	if err != nil || response.StatusCode == http.StatusOK {
		return reply, err
	}
	var refusal struct{ Detail string }
	if json.Unmarshal(reply, &refusal) != nil || refusal.Detail == "" {
		return nil, fmt.Errorf("the manager answered %s", response.Status)
	}
	return nil, errors.New(refusal.Detail)
}
