package agents

import (
	"container/list"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/toolserver/toolserver/internal/httpjson"
)

// maxQueued bounds the turns that wait in one conversation.
const maxQueued = 32

// live is the part of a conversation that is in memory: the queue of those who
// want it to themselves, and the feed of its events.
type live struct {
	address address

	// These belong to the roster.
	holders int
	opened  *list.Element
	apiKey  string

	mu    sync.Mutex
	queue []*ticket
	// tail is the event to come, and replay the running turn's first one.
	tail, replay *event
	running      *turn
}

// event is a link of the feed. Each socket walks the chain at its own pace, so
// a slow one neither loses an event nor holds up the turn.
type event struct {
	// ready is closed once the other fields are set.
	ready chan struct{}
	data  []byte
	// streamed marks what only sockets with ?stream=true get.
	streamed bool
	next     *event
}

func newEvent() *event { return &event{ready: make(chan struct{})} }

// ticket is a place in the queue.
type ticket struct {
	// stop is nil unless the ticket is a turn's.
	stop context.CancelCauseFunc
	// first is closed when the ticket gets to the head, and left when it leaves.
	first, left chan struct{}
}

func (t *ticket) isTurn() bool { return t.stop != nil }

// enqueue takes a place for work that is not a turn.
func (l *live) enqueue() *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.add(nil)
}

// enqueueIfIdle returns nil unless the queue is empty.
func (l *live) enqueueIfIdle() *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) > 0 {
		return nil
	}
	return l.add(nil)
}

// enqueueTurn takes a place for a turn. Only a patient one waits behind another.
func (l *live) enqueueTurn(stop context.CancelCauseFunc, patient bool) (*ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !patient && slices.ContainsFunc(l.queue, (*ticket).isTurn) {
		return nil, errBusy
	}
	if len(l.queue) > maxQueued {
		refusal := httpjson.Errorf(http.StatusTooManyRequests, "%d messages are waiting in this conversation, which is the limit", maxQueued)
		refusal.RetryAfter = 5
		return nil, refusal
	}
	return l.add(stop), nil
}

func (l *live) add(stop context.CancelCauseFunc) *ticket {
	t := &ticket{stop: stop, first: make(chan struct{}), left: make(chan struct{})}
	if l.queue = append(l.queue, t); len(l.queue) == 1 {
		close(t.first)
	}
	return t
}

// wait succeeds for a ticket at the head, even when ctx has ended.
func (t *ticket) wait(ctx context.Context) error {
	select {
	case <-t.first:
	case <-ctx.Done():
	}
	select {
	case <-t.first:
		return nil
	default:
		return context.Cause(ctx)
	}
}

// leave gives up a place. A turn's last event goes out in the same step, so
// that whoever reads it finds the conversation free.
func (l *live) leave(t *ticket, lastEvent []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lastEvent != nil {
		l.append(lastEvent, false)
		l.running, l.replay = nil, nil
	}
	place := slices.Index(l.queue, t)
	if l.queue = slices.Delete(l.queue, place, place+1); place == 0 && len(l.queue) > 0 {
		close(l.queue[0].first)
	}
	close(t.left)
}

// turns returns the tickets of the running turn and of those that wait.
func (l *live) turns() []*ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.queue), func(t *ticket) bool { return !t.isTurn() })
}

// begin publishes a turn's first event.
func (l *live) begin(running *turn, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running, l.replay = running, l.tail
	l.append(data, false)
}

func (l *live) publish(data []byte, streamed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.append(data, streamed)
}

func (l *live) append(data []byte, streamed bool) {
	filled := l.tail
	l.tail = newEvent()
	filled.data, filled.streamed, filled.next = data, streamed, l.tail
	close(filled.ready)
}

// follow returns where a new reader starts, and the running turn if there is one.
func (l *live) follow() (*event, *turn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running != nil {
		return l.replay, l.running
	}
	return l.tail, nil
}
