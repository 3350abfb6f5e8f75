package notebook

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/toolserver/toolserver/node/output"
	"github.com/toolserver/toolserver/node/proc"
	"github.com/toolserver/toolserver/node/python"
)

//go:embed launch_kernel.py
var launcher string

const startLimit = 2 * time.Minute

// kernel is an ipykernel process. It takes one request at a time.
type kernel struct {
	script       *python.Script
	key          string
	shell, iopub *channel
	workers      sync.WaitGroup
	// subscribed is set by the first broadcast. Earlier ones were lost.
	subscribed atomic.Bool

	mu      sync.Mutex
	current *request
}

func startKernel(ctx context.Context, workspace, stateDir string) (*kernel, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("it was not ready within %v", startLimit))
	defer cancel()
	k := &kernel{key: rand.Text()}
	// Abstract sockets take no port, and no file that a cell could delete.
	address := "@toolserver-kernel-" + rand.Text()
	connectionFile := filepath.Join(stateDir, "kernel.json")
	if err := writeConnectionFile(connectionFile, address, k.key); err != nil {
		return nil, fmt.Errorf("the kernel did not start: %w", err)
	}
	printed, limits := output.NewBuffer(4096), proc.ReadLimits()
	var err error
	if k.script, err = python.Start(launcher, workspace, printed, connectionFile); err != nil {
		return nil, fmt.Errorf("the notebook needs Python with ipykernel: %w", err)
	}
	keep := context.AfterFunc(ctx, k.script.Stop)
	err = k.connect(ctx, address)
	if keep() && err == nil {
		return k, nil
	}
	k.script.Abandon()
	k.stop()
	switch log := printed.String(); {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("the kernel did not start: %w", context.Cause(ctx))
	case strings.Contains(log, "No module named 'ipykernel'"), strings.Contains(log, "No module named 'zmq'"):
		return nil, errors.New("the notebook needs ipykernel, which this sandbox's Python lacks; run `python3 -m pip install ipykernel` in the shell, then try again")
	default:
		return nil, fmt.Errorf("the kernel did not start. %s\n%s", k.script.Ending(limits), log)
	}
}

func writeConnectionFile(path, address, key string) error {
	info, err := json.Marshal(map[string]any{
		"transport": "ipc", "ip": address, "key": key, "signature_scheme": "hmac-sha256",
		"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5,
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, info, 0o600)
}

func (k *kernel) connect(ctx context.Context, address string) (err error) {
	if _, err := k.script.Link.Read(make([]byte, 1)); err != nil {
		return err
	}
	if k.shell, err = dial(ctx, address+"-1", zmq4.Dealer); err != nil {
		return err
	}
	if k.iopub, err = dial(ctx, address+"-2", zmq4.Sub); err != nil {
		return err
	}
	k.workers.Go(func() { k.read(k.shell) })
	k.workers.Go(func() { k.read(k.iopub) })
	// ZeroMQ does not acknowledge a subscription, so ask until an answer is
	// broadcast. Empty cells also load what the first real one would.
	for !k.subscribed.Load() {
		select {
		case <-k.submit("", nil).replied:
		case <-k.script.Done():
			return errDied
		}
	}
	return nil
}

func (k *kernel) read(from *channel) {
	for {
		received, err := from.receive()
		if err != nil {
			k.script.Abandon()
			return
		}
		if from == k.iopub {
			k.subscribed.Store(true)
		}
		k.mu.Lock()
		if k.current != nil && k.current.id == received.parent {
			k.current.take(received)
		}
		k.mu.Unlock()
	}
}

func (k *kernel) follow(r *request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.current = r
}

// stop ends the kernel and all that it started, and takes its last messages.
func (k *kernel) stop() {
	k.script.Stop()
	for _, c := range []*channel{k.shell, k.iopub} {
		if c != nil {
			// The end of the stream comes first, unless a process escaped.
			_ = c.SetDeadline(time.Now().Add(time.Second))
			defer c.Close()
		}
	}
	k.workers.Wait()
}
