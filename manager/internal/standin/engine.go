// Package standin runs sandboxes and a store in memory, for the manager's tests.
// Its nodes speak over real tunnels, and all of it works under testing/synctest.
package standin

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/toolserver/toolserver/manager/sandbox"
	"github.com/toolserver/toolserver/protocol"
)

// Engine is a sandbox.Runtime whose sandboxes outlast the managers that use it.
type Engine struct {
	mu        sync.Mutex
	boxes     map[string]*box
	snapshots map[string][]string
	watchers  map[*func(string)]bool
	image     string
	room      protocol.Room
	override  Override
}

// Override may answer a request to a node, and reports whether it did.
type Override func(node *Node, w http.ResponseWriter, r *http.Request) bool

type box struct {
	files []string
	// node is nil in a stopped sandbox.
	node            *Node
	crashed, paused bool
}

// NewEngine makes an engine with plenty of room.
func NewEngine() *Engine {
	return &Engine{
		boxes: map[string]*box{}, snapshots: map[string][]string{}, watchers: map[*func(string)]bool{},
		room: protocol.Room{MemoryBytes: 1 << 40, DiskBytes: 1 << 40},
	}
}

// with runs work on a sandbox under the engine's lock, or gives ErrGone.
func (e *Engine) with(id string, work func(*box)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.boxes[id] == nil {
		return sandbox.ErrGone
	}
	work(e.boxes[id])
	return nil
}

func (e *Engine) announce(id string) {
	for changed := range e.watchers {
		(*changed)(id)
	}
}

func (e *Engine) halt(id string, b *box, crashed bool) {
	if b.node != nil {
		b.node.end()
		b.node, b.crashed = nil, crashed
		e.announce(id)
	}
}

// Create implements sandbox.Runtime.
func (e *Engine) Create(_ context.Context, spec sandbox.Spec) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	files, found := e.snapshots[spec.Snapshot]
	if spec.Snapshot != "" && !found {
		return errors.New("no such image")
	}
	e.boxes[spec.ID] = &box{files: slices.Clone(files), node: newNode(e, spec.ID)}
	return nil
}

// Start implements sandbox.Runtime.
func (e *Engine) Start(_ context.Context, spec sandbox.Spec) error {
	return e.with(spec.ID, func(b *box) {
		if b.node == nil {
			b.node, b.crashed = newNode(e, spec.ID), false
		}
	})
}

// Dial implements sandbox.Runtime.
func (e *Engine) Dial(_ context.Context, spec sandbox.Spec) (conn net.Conn, err error) {
	err = e.with(spec.ID, func(b *box) {
		if b.node != nil {
			conn = b.node.accept()
		}
	})
	if err == nil && conn == nil {
		err = errors.New("the sandbox is not running")
	}
	return conn, err
}

// Stop implements sandbox.Runtime.
func (e *Engine) Stop(_ context.Context, id string) error {
	_ = e.with(id, func(b *box) { e.halt(id, b, false) })
	return nil
}

// Remove implements sandbox.Runtime.
func (e *Engine) Remove(_ context.Context, id string) error {
	_ = e.with(id, func(b *box) {
		e.halt(id, b, false)
		delete(e.boxes, id)
		e.announce(id)
	})
	return nil
}

// Inspect implements sandbox.Runtime.
func (e *Engine) Inspect(_ context.Context, id string) (status sandbox.Status, err error) {
	err = e.with(id, func(b *box) { status = sandbox.Status{Running: b.node != nil, Crashed: b.crashed, Paused: b.paused} })
	return status, err
}

// LastWords is what every node's log holds.
const LastWords = "the stand-in's last words"

// Log implements sandbox.Runtime.
func (*Engine) Log(context.Context, string) string { return LastWords }

// List implements sandbox.Runtime.
func (e *Engine) List(context.Context) (map[string]bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	running := map[string]bool{}
	for id, b := range e.boxes {
		running[id] = b.node != nil
	}
	return running, nil
}

// Watch implements sandbox.Runtime.
func (e *Engine) Watch(ctx context.Context, changed func(id string)) error {
	e.mu.Lock()
	e.watchers[&changed] = true
	changed("")
	e.mu.Unlock()
	<-ctx.Done()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.watchers, &changed)
	return ctx.Err()
}

// ImageID implements sandbox.Runtime.
func (e *Engine) ImageID(context.Context, sandbox.Profile) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.image, nil
}

// Snapshot implements sandbox.Runtime.
func (e *Engine) Snapshot(_ context.Context, sandboxID, snapshotID string) error {
	return e.with(sandboxID, func(b *box) { e.snapshots[snapshotID] = slices.Clone(b.files) })
}

// DeleteSnapshot implements sandbox.Runtime.
func (e *Engine) DeleteSnapshot(_ context.Context, snapshotID string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.snapshots, snapshotID)
	return nil
}

// Close stops every sandbox, and keeps its files.
func (e *Engine) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, b := range e.boxes {
		e.halt(id, b, false)
	}
	return nil
}

// Crash ends a sandbox's node, unasked.
func (e *Engine) Crash(id string) { _ = e.with(id, func(b *box) { e.halt(id, b, true) }) }

// SetPaused changes what Inspect says.
func (e *Engine) SetPaused(id string, paused bool) {
	_ = e.with(id, func(b *box) { b.paused = paused })
}

// Node is a sandbox's present run, or nil.
func (e *Engine) Node(id string) (node *Node) {
	_ = e.with(id, func(b *box) { node = b.node })
	return node
}

// Files are those that WritePath has made in a sandbox.
func (e *Engine) Files(id string) (files []string) {
	_ = e.with(id, func(b *box) { files = slices.Clone(b.files) })
	return files
}

// Snapshots lists their ids.
func (e *Engine) Snapshots() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Keys(e.snapshots))
}

// SetImage is a rebuild of the image.
func (e *Engine) SetImage(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.image = id
	e.announce("")
}

// SetRoom is what nodes say of their host from now on.
func (e *Engine) SetRoom(room protocol.Room) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.room = room
}

// SetOverride applies to every node. It may be nil.
func (e *Engine) SetOverride(override Override) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.override = override
}
