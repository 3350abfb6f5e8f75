package tool

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/nearest"
)

// Catalogue is a large set of hidden tools that is loaded only when needed.
type Catalogue interface {
	// Env is the env of all its tools.
	Env() *Env
	Tools(ctx context.Context) ([]*Tool, error)
}

// Registry holds a node's tools. The zero value is ready for use.
type Registry struct {
	mu        sync.RWMutex
	tools     []*Tool
	byName    map[string]*Tool
	catalogue Catalogue
	watchers  []func(added []*Tool)
}

// Add registers all of tools, or none when a name is taken.
func (r *Registry) Add(tools ...*Tool) error {
	r.mu.Lock()
	added := make(map[string]bool, len(tools))
	for _, t := range tools {
		name := t.FullName()
		if r.byName[name] != nil || added[name] {
			r.mu.Unlock()
			return fmt.Errorf("the name %s is taken", name)
		}
		added[name] = true
	}
	if r.byName == nil {
		r.byName = map[string]*Tool{}
	}
	for _, t := range tools {
		r.byName[t.FullName()] = t
	}
	r.tools = append(r.tools, tools...)
	watchers := r.watchers
	r.mu.Unlock()
	for _, watch := range watchers {
		watch(tools)
	}
	return nil
}

// Watch calls added now with the tools so far, and later with each addition.
func (r *Registry) Watch(added func([]*Tool)) {
	r.mu.Lock()
	r.watchers = append(r.watchers, added)
	tools := slices.Clip(r.tools)
	r.mu.Unlock()
	added(tools)
}

// SetCatalogue makes a catalogue's tools callable.
func (r *Registry) SetCatalogue(catalogue Catalogue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catalogue = catalogue
}

// Catalogue returns what SetCatalogue set, or nil.
func (r *Registry) Catalogue() Catalogue {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.catalogue
}

// Tools returns the registered tools, hidden ones too, oldest first. The list
// only grows. It leaves the catalogue out.
func (r *Registry) Tools() []*Tool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Clip(r.tools)
}

// Find returns the tool of that full name. The error for an unknown one is a
// 404 that gives the nearest names.
func (r *Registry) Find(ctx context.Context, name string) (*Tool, error) {
	r.mu.RLock()
	found, catalogue, candidates := r.byName[name], r.catalogue, r.tools
	r.mu.RUnlock()
	if found != nil {
		return found, nil
	}
	inCatalogue := catalogue != nil && strings.HasPrefix(name, catalogue.Env().Name+"_")
	if inCatalogue {
		var err error
		if candidates, err = catalogue.Tools(ctx); err != nil {
			return nil, err
		}
	}
	var names []string
	for _, t := range candidates {
		if t.FullName() == name {
			return t, nil
		}
		if inCatalogue || !t.Hidden {
			names = append(names, t.FullName())
		}
	}
	return nil, httpjson.Errorf(http.StatusNotFound, "The tool %.200s is not found! The nearest names are: %s.", name, strings.Join(nearest.Names(name, names, 3), ", "))
}
