package docker_test

import (
	"context"
	"io"
	"testing"

	"github.com/toolserver/toolserver/internal/engine"
	"github.com/toolserver/toolserver/manager/sandbox"
	"github.com/toolserver/toolserver/manager/sandbox/docker"
	"github.com/toolserver/toolserver/manager/sandbox/sandboxtest"
)

func TestContract(t *testing.T) {
	const image = "toolserver-sandbox:latest"
	cli, err := engine.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cli.Close() })
	all := t
	sandboxtest.Run(t, sandboxtest.Subject{Image: image, Snapshots: true, Open: func(t *testing.T, deployment string) sandbox.Runtime {
		// Each has a data folder of its own, so a sandbox's maker gets a call back, and others use the relay.
		runtime, err := docker.New(t.Context(), docker.Options{Deployment: deployment, DataDir: t.TempDir(), Images: []string{image}, Progress: io.Discard})
		if err != nil {
			t.Fatal(err)
		}
		all.Cleanup(func() { cli.VolumeRemove(context.Background(), "toolserver-node-"+deployment, true) })
		return runtime
	}})
}
