// Package docker runs sandboxes as containers of a Docker engine.
package docker

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/toolserver/toolserver/internal/engine"
	"github.com/toolserver/toolserver/internal/nodebinary"
	"github.com/toolserver/toolserver/manager/sandbox"
)

// DeploymentLabel marks the containers, volumes and images of one deployment.
const DeploymentLabel = "toolserver.deployment"

// Runtime is a sandbox.Runtime.
type Runtime struct {
	cli        *client.Client
	deployment string
	info       system.Info
	node       []byte
	// linkRoot holds a folder of sockets for each sandbox. It is empty where
	// the engine cannot mount this machine's folders.
	linkRoot string
	// hasQuota says that the engine can limit a container's disk itself.
	hasQuota bool

	installing sync.Mutex
	// helperImage is any image that the engine has.
	helperImage string
}

// Options set a Runtime up.
type Options struct {
	Deployment string
	// DataDir is where the manager may keep sockets.
	DataDir string
	// Images are built or pulled now, if the engine lacks them. The first must
	// then exist; sessions of the others fail when asked for.
	Images []string
	// Progress takes the output of builds and pulls.
	Progress io.Writer
}

// New connects to the engine, and gives it the images and today's node.
func New(ctx context.Context, options Options) (_ *Runtime, err error) {
	cli, err := engine.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = cli.Close()
		}
	}()
	r := &Runtime{cli: cli, deployment: options.Deployment, helperImage: options.Images[0]}
	if r.info, err = cli.Info(ctx); err != nil {
		return nil, err
	}
	if r.node, err = nodebinary.For(ctx, r.info.Architecture); err != nil {
		return nil, err
	}
	if err := r.provideImages(ctx, options.Images, options.Progress); err != nil {
		return nil, err
	}
	if err := r.installNode(ctx); err != nil {
		return nil, err
	}
	r.linkRoot = r.findLinkRoot(ctx, options.DataDir)
	r.hasQuota = r.probeQuota(ctx)
	return r, nil
}

// Close leaves the sandboxes running.
func (r *Runtime) Close() error { return r.cli.Close() }

// name identifies a sandbox. Labels could not, as whatever is run from a snapshot inherits them.
func (r *Runtime) name(id string) string { return "toolserver-" + r.deployment + "-" + id }

func (r *Runtime) idOf(name string) (string, bool) {
	return strings.CutPrefix(strings.TrimPrefix(name, "/"), r.name(""))
}

func (r *Runtime) labels() map[string]string { return map[string]string{DeploymentLabel: r.deployment} }

func (r *Runtime) ours() filters.Args {
	return filters.NewArgs(filters.Arg("label", DeploymentLabel+"="+r.deployment))
}

func goneIfNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return sandbox.ErrGone
	}
	return err
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Stop implements sandbox.Runtime.
func (r *Runtime) Stop(ctx context.Context, id string) error {
	return ignoreNotFound(r.cli.ContainerStop(ctx, r.name(id), container.StopOptions{Timeout: new(sandbox.StopSeconds)}))
}

// Remove implements sandbox.Runtime.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	found, err := r.cli.ContainerInspect(ctx, r.name(id))
	if err == nil {
		err = r.removeContainer(ctx, found.ID)
	}
	if err := ignoreNotFound(err); err != nil {
		return err
	}
	if found.ContainerJSONBase != nil {
		r.dropIfDeleted(ctx, found.Image)
	}
	return r.removeLinkDir(id)
}

func (r *Runtime) removeContainer(ctx context.Context, ref string) error {
	err := r.cli.ContainerRemove(ctx, ref, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) {
		// Someone else is removing it.
		removed, failed := r.cli.ContainerWait(ctx, ref, container.WaitConditionRemoved)
		select {
		case <-removed:
			return nil
		case err = <-failed:
		}
	}
	return ignoreNotFound(err)
}

// Inspect implements sandbox.Runtime.
func (r *Runtime) Inspect(ctx context.Context, id string) (sandbox.Status, error) {
	found, err := r.cli.ContainerInspect(ctx, r.name(id))
	if err != nil {
		return sandbox.Status{}, goneIfNotFound(err)
	}
	state := found.State
	if state.Status == container.StateRemoving || state.Dead {
		return sandbox.Status{}, sandbox.ErrGone
	}
	return sandbox.Status{Running: state.Running, Paused: state.Paused, Crashed: !state.Running && state.ExitCode != 0}, nil
}

// Log implements sandbox.Runtime.
func (r *Runtime) Log(ctx context.Context, id string) string {
	stream, err := r.cli.ContainerLogs(ctx, r.name(id), container.LogsOptions{ShowStdout: true, ShowStderr: true, Tail: "20"})
	if err != nil {
		return ""
	}
	defer stream.Close()
	var log strings.Builder
	_, _ = stdcopy.StdCopy(&log, &log, io.LimitReader(stream, 8<<10))
	return strings.TrimSpace(log.String())
}

// List implements sandbox.Runtime.
func (r *Runtime) List(ctx context.Context) (map[string]bool, error) {
	containers, err := r.cli.ContainerList(ctx, container.ListOptions{All: true, Filters: r.ours()})
	if err != nil {
		return nil, err
	}
	running := make(map[string]bool, len(containers))
	for _, each := range containers {
		for _, name := range each.Names {
			if id, ok := r.idOf(name); ok {
				running[id] = each.State == container.StateRunning || each.State == container.StatePaused
			}
		}
	}
	return running, nil
}

// Watch implements sandbox.Runtime.
func (r *Runtime) Watch(ctx context.Context, changed func(id string)) error {
	wanted := filters.NewArgs(filters.Arg("type", "container"), filters.Arg("type", "image"))
	for _, action := range []string{"die", "destroy", "tag", "pull"} {
		wanted.Add("event", action)
	}
	if _, err := r.cli.Ping(ctx); err != nil {
		return err
	}
	stream, failed := r.cli.Events(ctx, events.ListOptions{Filters: wanted})
	changed("")
	for {
		select {
		case event := <-stream:
			name := event.Actor.Attributes["name"]
			if id, ok := r.idOf(name); ok && event.Type == events.ContainerEventType {
				changed(id)
			} else if event.Type == events.ImageEventType && !strings.HasPrefix(name, snapshotRepository) {
				changed("")
			}
		case err := <-failed:
			return fmt.Errorf("following the engine's events: %w", err)
		}
	}
}
