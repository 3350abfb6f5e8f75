package tool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/toolserver/toolserver/node/tool"
)

func named(name string) *tool.Tool { return echoTool(tool.Spec{Name: name}) }

func TestAddTakesAllOrNone(t *testing.T) {
	var registry tool.Registry
	registry.Add(echoTool(tool.Spec{Name: "b", Env: &tool.Env{Name: "A"}}))
	for _, clash := range []string{"A_b", "new"} {
		if err := registry.Add(named("new"), named(clash)); err == nil || err.Error() != "the name "+clash+" is taken" {
			t.Errorf("adding %s gave %v", clash, err)
		}
	}
	if _, err := registry.Find(t.Context(), "new"); err == nil || len(registry.Tools()) != 1 {
		t.Errorf("a refused tool was added: %v", err)
	}
}

func TestAWatcherSeesEachToolOnce(t *testing.T) {
	var registry tool.Registry
	var adders sync.WaitGroup
	seen := make(chan *tool.Tool, 200)
	for i := range 100 {
		adders.Go(func() { registry.Add(named(fmt.Sprint(i))) })
		if i == 50 {
			registry.Watch(func(added []*tool.Tool) {
				for _, t := range added {
					seen <- t
				}
			})
		}
	}
	if adders.Wait(); len(seen) != 100 {
		t.Errorf("it saw %d of 100", len(seen))
	}
}

type catalogue struct {
	loads int
	err   error
}

func (*catalogue) Env() *tool.Env { return &tool.Env{Name: "Big"} }

func (c *catalogue) Tools(context.Context) ([]*tool.Tool, error) {
	c.loads++
	return []*tool.Tool{echoTool(tool.Spec{Name: "weather", Env: c.Env(), Hidden: true})}, c.err
}

func TestFind(t *testing.T) {
	var registry tool.Registry
	big := &catalogue{}
	registry.SetCatalogue(big)
	registry.Add(named("add"), echoTool(tool.Spec{Name: "read_file", Env: &tool.Env{Name: "Files"}}), echoTool(tool.Spec{Name: "secret", Hidden: true}))
	for name, want := range map[string]string{
		"secret":      "secret",
		"read_file":   "The tool read_file is not found! The nearest names are: Files_read_file, add.",
		"secrets":     "The tool secrets is not found! The nearest names are: add, Files_read_file.",
		"Big_weather": "Big_weather",
		"Big_wether":  "The tool Big_wether is not found! The nearest names are: Big_weather.",
	} {
		before := big.loads
		found, err := registry.Find(t.Context(), name)
		got := fmt.Sprint(err)
		if err == nil {
			got = found.FullName()
		}
		if loaded := big.loads > before; got != want || loaded != strings.HasPrefix(name, "Big_") {
			t.Errorf("%s gave %q, want %q; the catalogue was loaded: %v", name, got, want, loaded)
		}
	}
	big.err = io.ErrUnexpectedEOF
	if _, err := registry.Find(t.Context(), "Big_weather"); !errors.Is(err, big.err) {
		t.Errorf("a broken catalogue gave %v", err)
	}
}
