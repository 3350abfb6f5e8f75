package session

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/toolserver/toolserver/manager/settings"
	"github.com/toolserver/toolserver/protocol"
)

// catalogue is the list of built-in tools, as a node that nobody has used gave it.
type catalogue struct {
	known   atomic.Pointer[protocol.BridgeTools]
	finding singleflight.Group
}

func (s *Sessions) learnTools(ctx context.Context, link *Link) {
	if record := link.Record(); s.tools.known.Load() != nil || record.Snapshot != "" || record.Profile != settings.DefaultProfile {
		return
	}
	if tools, err := ask[protocol.BridgeTools](ctx, link, http.MethodGet, "/tools", nil); err == nil {
		s.tools.known.Store(&tools)
	}
}

// Tools returns the built-in tools. Before any sandbox has started, it starts
// one for the purpose.
func (s *Sessions) Tools(ctx context.Context) (protocol.BridgeTools, error) {
	if s.tools.known.Load() == nil {
		select {
		case found := <-s.tools.finding.DoChan("", s.findTools):
			if found.Err != nil {
				return protocol.BridgeTools{}, unavailable(found.Err)
			}
		case <-ctx.Done():
			return protocol.BridgeTools{}, ctx.Err()
		}
	}
	return *s.tools.known.Load(), nil
}

// IsBuiltin reports whether every session has a tool of that name.
func (s *Sessions) IsBuiltin(name string) bool {
	known := s.tools.known.Load()
	return known != nil && slices.ContainsFunc(known.Tools, func(tool protocol.BridgeTool) bool { return tool.Name == name })
}

func (s *Sessions) findTools() (any, error) {
	failed := make(chan error, 1)
	started := s.spawn(func() {
		link, err := s.build(Record{Profile: settings.DefaultProfile, State: Pooled}, "")
		if err == nil {
			s.discardNow(link.Record())
			if s.tools.known.Load() == nil {
				err = errors.New("a new node did not list its tools")
			}
		}
		failed <- err
	})
	if !started {
		return nil, errors.New("the manager is stopping")
	}
	return nil, <-failed
}
