package docker

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/toolserver/toolserver/internal/sandboximage"
)

const (
	snapshotRepository = "toolserver-snapshot"
	// maxLayers is safely below the engine's limit of 125.
	maxLayers = 100
)

func (r *Runtime) snapshotTag(id string) string {
	return snapshotRepository + ":" + r.deployment + "-" + id
}

// Snapshot implements sandbox.Runtime. The engine pauses the container meanwhile.
func (r *Runtime) Snapshot(ctx context.Context, sandboxID, snapshotID string) error {
	source, err := r.cli.ContainerInspect(ctx, r.name(sandboxID))
	if err != nil {
		return goneIfNotFound(err)
	}
	base, err := r.cli.ImageInspect(ctx, source.Image)
	if err != nil {
		return err
	}
	tag := r.snapshotTag(snapshotID)
	layered, err := r.cli.ContainerCommit(ctx, source.ID, container.CommitOptions{Reference: tag, Pause: true})
	if err != nil || len(base.RootFS.Layers) < maxLayers {
		return err
	}
	if err := r.flatten(ctx, tag, snapshotID, source.Config); err != nil {
		return fmt.Errorf("flattening a snapshot of %d layers: %w", len(base.RootFS.Layers), err)
	}
	r.dropIfDeleted(ctx, layered.ID)
	return nil
}

// flatten moves tag to an image of one layer with the same files and variables.
func (r *Runtime) flatten(ctx context.Context, tag, snapshotID string, config *container.Config) error {
	still, err := r.cli.ContainerCreate(ctx, &container.Config{Image: tag}, nil, nil, nil, flatteningName(snapshotID))
	if err != nil {
		return err
	}
	defer func() { _ = r.removeContainer(context.WithoutCancel(ctx), still.ID) }()
	files, err := r.cli.ContainerExport(ctx, still.ID)
	if err != nil {
		return err
	}
	defer files.Close()
	changes := []string{"LABEL " + DeploymentLabel + "=" + r.deployment}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`)
	for _, variable := range config.Env {
		// A Dockerfile's line cannot hold a line break. A profile's variables are set again anyway.
		if name, value, _ := strings.Cut(variable, "="); !strings.ContainsAny(variable, "\r\n") {
			changes = append(changes, fmt.Sprintf(`ENV %s="%s"`, name, quote.Replace(value)))
		}
	}
	stream, err := r.cli.ImageImport(ctx, image.ImportSource{Source: files, SourceName: "-"}, tag, image.ImportOptions{Changes: changes})
	if err != nil {
		return err
	}
	return sandboximage.Follow(stream, new(strings.Builder))
}

func flatteningName(snapshotID string) string { return "toolserver-flatten-" + snapshotID }

// DeleteSnapshot implements sandbox.Runtime. An image that is in use only
// loses its tag, and goes with its last container.
func (r *Runtime) DeleteSnapshot(ctx context.Context, snapshotID string) error {
	if err := r.removeContainer(ctx, flatteningName(snapshotID)); err != nil {
		return err
	}
	_, err := r.cli.ImageRemove(ctx, r.snapshotTag(snapshotID), image.RemoveOptions{Force: true, PruneChildren: true})
	return ignoreNotFound(err)
}

// dropIfDeleted removes a snapshot's image that has no tag. The engine refuses
// while anything uses it.
func (r *Runtime) dropIfDeleted(ctx context.Context, imageID string) {
	found, err := r.cli.ImageInspect(ctx, imageID)
	if err != nil || len(found.RepoTags) > 0 || found.Config == nil || found.Config.Labels[DeploymentLabel] != r.deployment {
		return
	}
	if _, err := r.cli.ImageRemove(ctx, imageID, image.RemoveOptions{PruneChildren: true}); err != nil {
		slog.Debug("a deleted snapshot's image stays for now", "reason", err)
	}
}
