package docker

import (
	"context"
	"strconv"

	"github.com/docker/docker/api/types/container"

	"github.com/toolserver/toolserver/manager/sandbox"
)

func quota(size sandbox.Bytes) map[string]string {
	return map[string]string{"size": strconv.FormatInt(int64(size), 10)}
}

// probeQuota asks for a container with a quota. An engine refuses one unless
// its disk is XFS with project quotas, btrfs or ZFS.
func (r *Runtime) probeQuota(ctx context.Context) bool {
	return r.withHelper(ctx, container.HostConfig{StorageOpt: quota(1 << 40)}, func(string) error { return nil }) == nil
}

// DiskUsed implements sandbox.SharedDisk. The engine walks the container's files for it.
func (r *Runtime) DiskUsed(ctx context.Context, id string) (sandbox.Bytes, error) {
	found, _, err := r.cli.ContainerInspectWithRaw(ctx, r.name(id), true)
	if err != nil || found.SizeRw == nil {
		return 0, goneIfNotFound(err)
	}
	return sandbox.Bytes(*found.SizeRw), nil
}
