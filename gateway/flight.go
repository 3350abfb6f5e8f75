package gateway

import (
	"context"
	"sync"

	"github.com/toolserver/toolserver/protocol"
)

// flight is an upstream call that several callers follow, each at its own pace.
type flight struct {
	cancel context.CancelFunc
	// callers is guarded by the cache's lock.
	callers int

	mu     sync.Mutex
	events []protocol.GenerateEvent
	reply  *protocol.GenerateResponse
	err    error
	// changed is closed and replaced by each event, and is nil after the end.
	changed chan struct{}
}

func (f *flight) add(event protocol.GenerateEvent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.events, f.changed = append(f.events, event), make(chan struct{})
}

func (f *flight) end(reply *protocol.GenerateResponse, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.reply, f.err, f.changed = reply, err, nil
}

// follow passes on the events from the first. To a caller that joined a call
// under way, the reply is a cache hit.
func (f *flight) follow(ctx context.Context, emit sink, joined bool) (*protocol.GenerateResponse, error) {
	var ids []string
	for seen := 0; ; {
		f.mu.Lock()
		events, changed := f.events[seen:], f.changed
		f.mu.Unlock()
		for _, event := range events {
			if joined && event.ToolCall != nil && event.ToolCall.ID != "" {
				event.ToolCall = new(*event.ToolCall)
				event.ToolCall.ID = newID("call_")
				ids = append(ids, event.ToolCall.ID)
			}
			emit(event)
		}
		if seen += len(events); changed == nil {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	switch {
	case f.err != nil:
		return nil, f.err
	case joined:
		return asHit(f.reply, ids), nil
	}
	return new(*f.reply), nil
}
