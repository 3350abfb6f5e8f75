package docker

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"

	"github.com/toolserver/toolserver/internal/sandboximage"
	"github.com/toolserver/toolserver/manager/sandbox"
)

func missingImage(name string) error {
	return fmt.Errorf("the engine has no image %s: get it with `docker pull`, or build ours with `toolserver image build`", name)
}

// ImageID implements sandbox.Runtime.
func (r *Runtime) ImageID(ctx context.Context, profile sandbox.Profile) (string, error) {
	found, err := r.cli.ImageInspect(ctx, profile.Image)
	if errdefs.IsNotFound(err) {
		err = missingImage(profile.Image)
	}
	return found.ID, err
}

func (r *Runtime) provideImages(ctx context.Context, names []string, progress io.Writer) error {
	for i, name := range names {
		err := sandboximage.Ensure(ctx, r.cli, name, progress)
		if err == nil {
			err = r.pullIfMissing(ctx, name, progress)
		}
		if err != nil && i == 0 {
			return err
		} else if err != nil {
			slog.Warn("sessions of this image will fail", "error", err)
		}
	}
	return nil
}

func (r *Runtime) pullIfMissing(ctx context.Context, name string, progress io.Writer) error {
	if _, err := r.cli.ImageInspect(ctx, name); !errdefs.IsNotFound(err) {
		return err
	}
	fmt.Fprintf(progress, "Pulling the image %s.\n", name)
	stream, err := r.cli.ImagePull(ctx, name, image.PullOptions{})
	if err == nil {
		err = sandboximage.Follow(stream, progress)
	}
	if err != nil {
		return fmt.Errorf("%w (pulling it: %w)", missingImage(name), err)
	}
	return nil
}
