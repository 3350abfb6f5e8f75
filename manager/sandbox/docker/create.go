package docker

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/toolserver/toolserver/manager/sandbox"
	"github.com/toolserver/toolserver/protocol"
)

// Create implements sandbox.Runtime.
func (r *Runtime) Create(ctx context.Context, spec sandbox.Spec) error {
	config, host := r.containerConfig(spec), r.hostConfig(spec.Profile)
	if dir := r.linkDir(spec); dir != "" {
		if err := makeLinkDir(dir); err != nil {
			return err
		}
		host.Binds = append(host.Binds, dir+":"+protocol.NodeLinkDir+":ro")
	}
	_, err := r.cli.ContainerCreate(ctx, config, host, nil, nil, r.name(spec.ID))
	if errdefs.IsNotFound(err) {
		return missingImage(config.Image)
	} else if err != nil {
		return fmt.Errorf("creating the container: %w", err)
	}
	return r.Start(ctx, spec)
}

// Start implements sandbox.Runtime.
func (r *Runtime) Start(ctx context.Context, spec sandbox.Spec) error {
	if dir := r.linkDir(spec); dir != "" {
		// Or the engine would make it, as root.
		if err := makeLinkDir(dir); err != nil {
			return err
		}
	}
	err := r.cli.ContainerStart(ctx, r.name(spec.ID), container.StartOptions{})
	if err != nil && strings.Contains(err.Error(), nodePath) {
		// The node's volume was pruned while no container held it.
		if err = r.installNode(ctx); err == nil {
			err = r.cli.ContainerStart(ctx, r.name(spec.ID), container.StartOptions{})
		}
	}
	if err != nil && leftHalfStarted.MatchString(err.Error()) {
		return fmt.Errorf("the engine was stopped while it started this container. Its files are safe: "+
			"on the engine's host, kill the containerd-shim process that has this id, and its child: %w", err)
	} else if err != nil {
		return fmt.Errorf("starting the container: %w", goneIfNotFound(err))
	}
	return nil
}

var leftHalfStarted = regexp.MustCompile(`[0-9a-f]{64}: (already|file) exists`)

// containerConfig overrides all that an image could set to keep the node from running.
func (r *Runtime) containerConfig(spec sandbox.Spec) *container.Config {
	config := &container.Config{
		Image:       spec.Profile.Image,
		Hostname:    "sandbox",
		User:        "0:0",
		Entrypoint:  []string{nodePath},
		Cmd:         []string{"serve"},
		StopSignal:  "SIGTERM",
		StopTimeout: new(sandbox.StopSeconds),
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		Labels:      r.labels(),
	}
	if spec.Snapshot != "" {
		config.Image = r.snapshotTag(spec.Snapshot)
	}
	for name, value := range spec.Profile.Env {
		config.Env = append(config.Env, name+"="+value)
	}
	config.Env = append(config.Env, protocol.EnvSandboxID+"="+spec.ID)
	if spec.Profile.Privileged {
		// An engine inside cannot stack its layers on the container's own.
		config.Volumes = map[string]struct{}{"/var/lib/docker": {}}
	}
	return config
}

func (r *Runtime) hostConfig(profile sandbox.Profile) *container.HostConfig {
	host := &container.HostConfig{
		NetworkMode: container.NetworkMode(profile.Network),
		Privileged:  profile.Privileged,
		Runtime:     profile.RuntimeClass,
		Init:        new(false),
		Binds:       append([]string(nil), profile.Mounts...),
		Mounts:      []mount.Mount{r.nodeMount(true)},
		// With no network the engine would not map the host name, and programs that look it up would stall.
		ExtraHosts: []string{"sandbox:127.0.0.1"},
		// Shared memory counts as memory, and the engine's 64 MB is too little for Chromium or PyTorch.
		ShmSize:   int64(profile.Memory) / 2,
		LogConfig: container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "1m", "max-file": "2"}},
		Resources: container.Resources{
			Memory:     int64(profile.Memory),
			MemorySwap: int64(profile.Memory),
			PidsLimit:  &profile.Processes,
			// A crash would otherwise leave a file as large as the process.
			Ulimits: []*container.Ulimit{{Name: "core"}},
		},
	}
	// The engine refuses more than it has.
	if profile.CPUs < float64(r.info.NCPU) {
		host.NanoCPUs = int64(profile.CPUs * 1e9)
	}
	if r.hasQuota && profile.Disk > 0 {
		host.StorageOpt = quota(profile.Disk)
	}
	if !profile.Privileged {
		host.CapDrop, host.CapAdd = []string{"ALL"}, sandbox.Capabilities
		host.SecurityOpt = []string{"no-new-privileges"}
	}
	if profile.GPUs > 0 {
		host.DeviceRequests = []container.DeviceRequest{{Count: profile.GPUs, Capabilities: [][]string{{"gpu"}}}}
	}
	for _, device := range profile.Devices {
		host.DeviceRequests = append(host.DeviceRequests, container.DeviceRequest(device))
	}
	return host
}
